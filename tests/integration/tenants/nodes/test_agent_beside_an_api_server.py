"""With the rights that their manifest gives, the agent and the server follow a real API server."""

import asyncio
import tempfile

import pytest

from tenantry.dev.embedded.host import read_secrets
from tenantry.kube.problems import NeedsChange
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.nodes.agent import kubelet
from tenantry.tenants.nodes.agent.connector import Connector
from tenantry.tenants.nodes.agent.delivery import TRUST_ANNOTATION, Wanted, deliver
from tenantry.tenants.nodes.tunnel.api import ApiFailure
from tests.support.agent import agent_objects, joined_files, register, running, tunnel_server
from tests.support.tunnel import LOOPBACK, Authority
from tests.support.waiting import eventually, soon

AGENT = """
import sys, threading, pathlib
from tenantry.tenants.nodes.agent.delivery import Delivery, KubeletFiles
delivery = Delivery(KubeletFiles(pathlib.Path(sys.argv[1])), sys.argv[2])
for work in (delivery.watch_config_map, delivery.watch_node, delivery.run):
    threading.Thread(target=work).start()
"""


@pytest.fixture(scope="module")
def cluster(bare_cluster):
    """The DaemonSet is only checked: no kubelet would ever take its pods away."""
    *objects, daemon_set = agent_objects()
    bare_cluster.api.create(daemon_set, dryRun="All")
    for obj in objects:
        bare_cluster.api.create(obj)
    yield bare_cluster
    for obj in objects:
        bare_cluster.api.delete(obj["kind"], obj["metadata"]["name"], "kube-system")


@pytest.fixture
def ca(cluster, tmp_path):
    return Authority(tmp_path, KeyPair.from_data(read_secrets(cluster.folder)["root-ca"]))


@pytest.fixture
def name(cluster, unique):
    return register(cluster, unique("worker-"))["metadata"]["name"]


@pytest.fixture
def files(cluster, ca, name, tmp_path):
    return joined_files(tmp_path, cluster, ca, name)


def stamps(files):
    return {path: path.lstat().st_mtime_ns for path in files.root.rglob("*")}


def trust_of(cluster, name):
    return cluster.get("node", name)["metadata"].get("annotations", {}).get(TRUST_ANNOTATION)


def test_without_a_rotation_the_agent_only_annotates_its_node(cluster, ca, name, files):
    def publish(digest):
        data = {"trust": f"# the same CA\n{ca.pem}", "signer": ca.pem, "digest": digest}
        cluster.patch("configmap", "tenantry-agent", {"data": data}, "-n", "kube-system")

    before = stamps(files)
    publish("first")
    with running("-c", AGENT, files.root, name):
        eventually(lambda: trust_of(cluster, name) == "first")
        publish("second")
        eventually(lambda: trust_of(cluster, name) == "second", timeout=40)
        cluster.patch("node", name, {"metadata": {"annotations": {TRUST_ANNOTATION: "restored"}}})
        eventually(lambda: trust_of(cluster, name) == "second", timeout=40)
    assert stamps(files) == before


def test_a_bundle_that_does_not_verify_the_api_server_changes_nothing(cluster, name, files):
    other, before = Authority(files.root), stamps(files)
    with pytest.raises(ApiFailure, match="certificate verify failed"):
        deliver(files, name, Wanted(other.pem, other.pem, "new"))
    assert stamps(files) == before
    assert trust_of(cluster, name) is None


def test_a_damaged_config_map_changes_nothing(cluster, ca, name, files):
    other, before = Authority(files.root), stamps(files)
    for wanted in [
        Wanted("", "", "new"),
        Wanted(ca.pem, ca.pem, ""),
        Wanted(ca.pem, other.pem, "new"),
        Wanted(ca.pem + other.pem, ca.pem + other.pem, "new"),
        Wanted(ca.pem + other.pem[:200], ca.pem, "new"),
    ]:
        with pytest.raises(ValueError, match="the ConfigMap tenantry-agent needs"):
            deliver(files, name, wanted)
    assert stamps(files) == before
    assert trust_of(cluster, name) is None


def test_the_node_is_not_annotated_until_a_kubelet_runs_with_the_bundle(cluster, ca, name, files):
    bundle = ca.pem + Authority(files.root).pem
    for _ in ("the pass that writes the files", "one that finds them written"):
        with pytest.raises(kubelet.Restarting, match="0 kubelets run"):
            deliver(files, name, Wanted(bundle, ca.pem, "new"))
    assert files.trusted() == (bundle, bundle)
    assert trust_of(cluster, name) is None


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda files: files.kubeconfig.unlink(), "No such file.*kubelet.conf"),
        (lambda files: files.authority.unlink(), "No such file.*ca.crt"),
        (lambda files: files.pair("client").unlink(), "No such file.*kubelet-client-current.pem"),
        (lambda files: files.kubeconfig.write_text("{}"), "kubelet.conf lacks 'current-context'"),
    ],
)
def test_files_that_are_elsewhere_are_named(files, damage, says):
    damage(files)
    with pytest.raises(NeedsChange, match=f"not as `kubeadm join` leaves them: .*{says}"):
        files.api()


async def test_a_node_has_a_tunnel_only_while_its_node_exists(cluster, ca, name, files, caplog):
    with (
        tempfile.TemporaryDirectory() as folder,
        tunnel_server(cluster, ca, f"{folder}/s") as server,
    ):
        agent = Connector(f"{LOOPBACK}:{server.port}", files.context)
        task = asyncio.create_task(agent.run())
        await soon(lambda: agent.links)
        cluster.api.delete("node", name)
        await soon(lambda: f"there is no Node {name}" in caplog.text)
        assert f"the Node {name} was deleted" in caplog.text and not agent.links
        register(cluster, name)
        await soon(lambda: agent.links)
        task.cancel()
