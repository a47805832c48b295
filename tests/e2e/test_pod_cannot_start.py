import pytest

from tests.support.objects import cluster_version, virtual_cluster
from tests.support.upstream import container, sample_for_1_34

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")

FAULTS = {
    "image": (
        {"images": {"etcd": "localhost/absent:1"}},
        "ImageUnavailable",
        "etcd-0 cannot get the image localhost/absent:1",
    ),
    "placement": (
        {"placement": {"nodeSelector": {"pool": "none"}}},
        "Unschedulable",
        "node affinity/selector",
    ),
    "volume": (
        {"storage": {"storageClassName": "absent"}},
        "VolumeUnavailable",
        '"absent" not found',
    ),
    "crash": (
        {"extraFlags": {"apiServer": {"no-such-flag": 1}}},
        "ProgramExited",
        "unknown flag: --no-such-flag",
    ),
}


def test_each_cause_is_named_and_a_corrected_version_is_followed(host):
    for name, (spec, _, _) in FAULTS.items():
        host.apply(cluster_version(name, **spec), virtual_cluster(name, clusterVersionName=name))
    for name, (_, reason, says) in FAULTS.items():
        host.wait_ready("vc", name, status="False", reason=reason, says=says)

    host.apply(cluster_version("crash"))
    host.wait_ready("vc", "crash")


def test_a_pod_stuck_on_a_mount_is_named_and_starts_once_that_is_there(host, upstream_data):
    version = sample_for_1_34(upstream_data)
    version["metadata"]["name"] = "mounting"
    pod = version["spec"]["apiServer"]["statefulset"]["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "audit", "configMap": {"name": "audit"}})
    container(version, "apiServer")["volumeMounts"].append({"name": "audit", "mountPath": "/audit"})
    host.apply(version, virtual_cluster("mounting", clusterVersionName="mounting"))

    obj = host.wait_ready(
        "vc", "mounting", status="False", reason="VolumeUnavailable", says="apiserver-0"
    )
    assert 'configmap "audit" not found' in obj["status"]["message"]
    host("create", "configmap", "audit", "-n", obj["status"]["clusterNamespace"])
    host.wait_ready("vc", "mounting")
