"""Today's operator takes over pods that the released one has made. None runs."""

import pytest

from tests.support.objects import cluster_version, virtual_cluster
from tests.support.released import FIRST_RELEASE, released_operator
from tests.support.waiting import eventually

# The released operator puts its own CRDs in place of today's.
pytestmark = [pytest.mark.own_host, pytest.mark.long]
FLAGS = ("--provisioner=native", "--install-crds")


def test_it_gets_todays_policies_and_keeps_its_pods_and_certificates(bare, tmp_path):
    bare.start_operator(*FLAGS, **released_operator(FIRST_RELEASE, tmp_path))
    bare.apply(cluster_version(), virtual_cluster("old"))
    waiting = bare.wait_ready("vc", "old", status="False", reason="Starting")
    root = waiting["status"]["clusterNamespace"]

    def state():
        found = bare.list("statefulsets,secrets,networkpolicies", "-n", root)
        return {
            (o["metadata"]["uid"], o["metadata"]["name"]): o.get("spec") or o["data"] for o in found
        }

    before = state()
    bare.kill_operators()
    operator = bare.start_operator(*FLAGS)
    eventually(
        lambda: operator.metric("tenantry_reconcile_seconds_count", controller="virtualcluster")
    )
    assert "tenantry.dev/control-plane" in bare.get("namespace", root)["metadata"]["labels"]
    assert state() == before
    bare.patch("networkpolicy", "default", {"spec": {"ingress": [{}]}}, "-n", root)
    eventually(lambda: state() == before)

    # Its API server verifies the syncer from the first change that restarts it anyway.
    def flags():
        pod = bare.get("statefulset", "apiserver", root)["spec"]["template"]["spec"]
        return " ".join(pod["containers"][0]["args"])

    assert "--kubelet-certificate-authority" not in flags()
    bare.patch("vc", "old", {"spec": {"extraSANs": ["new.example"]}})
    eventually(lambda: "--kubelet-certificate-authority" in flags())
    authority = bare.secret("syncer-ca", "tenantry-system")["tls.crt"]
    assert bare.secret("trust-bundle", root)["syncer.crt"] == authority
