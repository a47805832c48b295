"""The models read whatever an API server may hold, and give back what they read."""

import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from scripts import crds
from tenantry.api.clusterversion import ClusterVersion, ClusterVersionSpec
from tenantry.api.model import Condition
from tenantry.api.stackconfiguration import StackConfiguration
from tenantry.api.virtualcluster import (
    CARotationStatus,
    Phase,
    VirtualCluster,
    VirtualClusterStatus,
)
from tenantry.api.workloads import workloads_of
from tenantry.kube.objects import Key

FREE_FORM = st.sampled_from([{}, {"snake_case": None, "list": [1.5, {"camelCase": None}, True]}])
SCALARS = {
    "string": st.sampled_from(["", "1", "Any text"]),
    "integer": st.sampled_from([-1, 0, 2**62]),
    "boolean": st.booleans(),
}


def values_of(schema, name=""):
    """Of the right types and with the required fields, but blind to every bound and rule."""
    if name == "endpointRanges":
        return st.just(["192.0.2.0/24", "2001:db8::/32"])
    if "properties" in schema:
        fields = {name: values_of(field, name) for name, field in schema["properties"].items()}
        required = {name: fields.pop(name) for name in schema.get("required", ())}
        return st.fixed_dictionaries(required, optional=fields) | st.fixed_dictionaries(
            required | fields
        )
    if "additionalProperties" in schema:
        return st.dictionaries(st.just("some_key"), values_of(schema["additionalProperties"]))
    if "items" in schema:
        return st.lists(values_of(schema["items"]), max_size=2)
    if schema.get("x-kubernetes-int-or-string"):
        return SCALARS["string"] | SCALARS["integer"]
    return SCALARS.get(schema.get("type"), FREE_FORM)


@pytest.mark.parametrize("kind", crds.KINDS)
def test_what_is_read_is_written_back_the_same(kind):
    schema = crds.crd(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]

    @settings(max_examples=40)
    @given(values_of(schema))
    def check(fields):
        obj = fields | kind.resource.new(Key("space", "name"))
        assert kind.of(obj).wire() == obj

    check()


@pytest.mark.parametrize("kind", [VirtualCluster, ClusterVersion, StackConfiguration])
def test_an_object_needs_no_more_than_a_name_under_upstreams_crds(kind):
    read = kind.of({"metadata": {"name": "a", "creationTimestamp": None}, "unknown": 1})
    assert read.key == Key("", "a")
    assert read.spec.wire() == read.status.wire() == {}


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        (ClusterVersion, "virtualcluster/clusterversion_v1_nodeport.yaml"),
        (VirtualCluster, "virtualcluster/virtualcluster_1_nodeport.yaml"),
        (StackConfiguration, "stacks/stack.yaml"),
    ],
)
def test_upstreams_samples_are_read_whole(kind, file, upstream_data):
    obj = yaml.safe_load((upstream_data / file).read_text())
    assert kind.of(obj).spec.wire() == obj["spec"]


def test_an_old_status_is_read():
    status = {
        "phase": "Creating",
        "clusterVersion": {"name": "old"},
        "conditions": [{"status": "True"}, {"type": "Ready", "status": "False"}],
    }
    read = VirtualClusterStatus.model_validate(status)
    assert read.wire() == status
    assert read.condition("Ready") == Condition(type="Ready", status="False")
    assert read.condition("Other") is None


def test_a_part_of_a_status_tells_what_to_remove_from_what_to_leave():
    rotation = CARotationStatus(request="1", finished_at=None)
    part = VirtualClusterStatus(phase=Phase.RUNNING, sleep=None, ca_rotation=rotation)
    assert part.model_fields_set == {"phase", "sleep", "ca_rotation"}
    assert part.wire() == {"phase": "Running", "caRotation": {"request": "1"}}


def test_a_cluster_versions_defaults_are_seen_but_never_written():
    spec = ClusterVersionSpec(kubernetes_version="v1.34.3")
    assert (spec.replicas, spec.storage.size, spec.workloads.limits["pods"]) == (1, "4Gi", 200)
    assert spec.wire() == {"kubernetesVersion": "v1.34.3"}


def test_workloads_are_on_unless_the_version_is_missing_or_says_no():
    assert workloads_of({"spec": {}}).pod_security == "baseline"
    assert workloads_of({"spec": {"workloads": {"enabled": False}}}) is None
    assert workloads_of(None) is None


def test_importing_the_models_builds_none():
    program = """
from tenantry.api import clusterversion, lock, model, snapshots, stackconfiguration, virtualcluster
def below(cls):
    return [cls, *(found for sub in cls.__subclasses__() for found in below(sub))]
print([cls.__name__ for cls in below(model.Model) if cls.__pydantic_complete__])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("status", ["True", "False"])
@pytest.mark.parametrize("seen", [{}, {"observedGeneration": 1}, {"observedGeneration": 2}])
def test_a_condition_is_true_only_for_the_spec_that_it_is_about(status, seen):
    conditions = [{"type": "Ready", "status": status, **seen}]
    tenant = {"metadata": {"name": "a", "generation": 2}, "status": {"conditions": conditions}}
    is_stale = seen == {"observedGeneration": 1}
    assert VirtualCluster.of(tenant).is_true("Ready") == (status == "True" and not is_stale)
