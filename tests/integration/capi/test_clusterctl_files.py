"""What `make clusterctl` writes, held against clusterctl's contract and a real API server."""

import json
import re

import pytest

from scripts import clusterctl
from tenantry.kube import yaml
from tests.support import capi
from tests.support.chart import rendered
from tests.support.waiting import eventually

VARIABLE = re.compile(r"\$\{(\w+)(?::=([^}]*))?\}")
IMAGE = "registry.example.com/tenantry:1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return clusterctl.write(tmp_path_factory.mktemp("repository"))


def read(file, **variables):
    text = VARIABLE.sub(lambda found: found[2] or variables[found[1]], file.read_text())
    assert not re.search(r"\$[{$]", text), "clusterctl would take that for a variable"
    return yaml.load_all(text, source=file.name)


@pytest.fixture(scope="module")
def components(folder):
    return read(folder / "control-plane-components.yaml", TENANTRY_IMAGE=IMAGE)


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def test_the_metadata_has_this_release_and_a_contract_of_the_crd(folder, components):
    assert folder.parent.name == "control-plane-tenantry"
    major, minor, _ = map(int, folder.name.removeprefix("v").split("."))
    (metadata,) = read(folder / "metadata.yaml")
    assert metadata["apiVersion"] == "clusterctl.cluster.x-k8s.io/v1alpha3"
    assert metadata["kind"] == "Metadata"
    contracts = {(s["major"], s["minor"]): s["contract"] for s in metadata["releaseSeries"]}
    (crd,) = (o for o in components if o["metadata"]["name"] == f"{capi.PLANES}.{capi.GROUP}")
    assert f"cluster.x-k8s.io/{contracts[major, minor]}" in crd["metadata"]["labels"]


def test_the_components_are_the_chart_as_clusterctl_wants_it(components):
    def names(objects):
        return {(obj["kind"], obj["metadata"]["name"]) for obj in objects}

    assert {name for _, name in names(rendered()) - names(components)} == {
        "tenantry-installed-by-helm"
    }
    assert names(components) - names(rendered()) == {("Namespace", "tenantry-system")}
    providers = {obj["metadata"]["labels"]["cluster.x-k8s.io/provider"] for obj in components}
    assert providers == {"control-plane-tenantry"}
    (deployment,) = of_kind(components, "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert (container["name"], container["image"]) == ("manager", IMAGE)
    assert f"--helper-image={IMAGE}" in container["args"]


def test_they_work_in_another_namespace(components):
    """clusterctl rewrites `namespace` in metadata and in subjects, and nothing else."""
    subjects = [subject for obj in components for subject in obj.get("subjects", ())]
    assert {s["namespace"] for s in subjects if "namespace" in s} == {"tenantry-system"}
    bootstrap = "capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager"
    assert f"system:serviceaccount:{bootstrap}" in {subject["name"] for subject in subjects}
    (deployment,) = of_kind(components, "Deployment")
    assert "tenantry-system" not in json.dumps(deployment["spec"])


def test_an_api_server_takes_them_unless_helm_was_there_first(bare, components):
    def attempt(objects):
        flags = ("--server-side", "--force-conflicts", "--dry-run=server")
        return bare.attempt("apply", *flags, "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    moved = json.loads(json.dumps(components).replace('"tenantry-system"', '"default"'))
    result = attempt(o for o in moved if o["kind"] != "CustomResourceDefinition")
    assert result.returncode == 0, result.stderr

    guard = [o for o in rendered() if o["metadata"]["name"] == "tenantry-installed-by-helm"]
    bare.apply(*guard)
    try:
        eventually(lambda: "Helm has installed Tenantry" in attempt(components[:1]).stderr)
        bare("create", "namespace", "any-other", "--dry-run=server")
    finally:
        for obj in guard:
            bare.api.delete(obj["kind"], obj["metadata"]["name"])


def test_the_cluster_template_fits_both_crds(bare, folder, upstream_data):
    capi.install_clusters(bare, upstream_data, "v1beta2")
    bare("wait", f"crd/{capi.CLUSTERS}", "--for=condition=Established")
    given = {"CLUSTER_NAME": "shop", "KUBERNETES_VERSION": capi.VERSION}
    cluster, plane = read(folder / "cluster-template.yaml", **given)
    assert cluster["spec"]["controlPlaneRef"] == capi.reference(bare, plane)
    bare("create", "--dry-run=server", "-f", "-", stdin=json.dumps(cluster) + json.dumps(plane))
