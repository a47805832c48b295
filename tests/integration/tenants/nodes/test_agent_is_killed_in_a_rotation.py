"""Wherever a kill stops the delivery of a CA, the node can go on, and the next pass finishes.

The restart of a real kubelet is in tests/e2e.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tenantry.api.wellknown import ROTATE_CA
from tenantry.kube.objects import dig
from tenantry.pki.certificates import KeyPair, is_for, is_signed_by
from tenantry.tenants.nodes import agent
from tenantry.tenants.nodes.agent.delivery import Wanted, update_files
from tenantry.tenants.nodes.tunnel.api import ApiFailure
from tests.support.agent import joined_files, register
from tests.support.tunnel import LOOPBACK, Authority
from tests.support.waiting import eventually

pytestmark = pytest.mark.long
ROLE = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"
PURPOSES = ("client", "server")


@pytest.fixture(scope="module")
def tenant(host):
    tenant = host.create_tenant("rotating")
    tenant("create", "clusterrolebinding", "own", f"--clusterrole={ROLE}", "--group=system:nodes")
    host.patch("vc", "rotating", {"metadata": {"annotations": {ROTATE_CA: "1h@1"}}})
    eventually(lambda: dig(host.get("vc", "rotating"), "status", "caRotation", "overlapEndsAt"))
    return host.tenant("rotating")


@pytest.fixture
def cas(tenant, tmp_path):
    secrets = (tenant.host.secret(name, tenant.root) for name in ("root-ca", "root-ca-next"))
    return [Authority(tmp_path, KeyPair.from_data(secret)) for secret in secrets]


def state_of(root):
    paths = (path for path in root.rglob("*") if not path.is_dir())
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}


def restore(root, state):
    for path in state_of(root):
        path.unlink()
    for path, content in state.items():
        (path.symlink_to if isinstance(content, Path) else path.write_bytes)(content)


def states_during(root, work):
    """What a kill at each line of the agent's would leave."""
    states, source = [], str(Path(agent.__file__).parent)

    def trace(frame, *_):
        if not frame.f_code.co_filename.startswith(source):
            return None
        if (state := state_of(root)) not in states:
            states.append(state)
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return states


def deciding(tenant, work, verdict="Approved"):
    """Decides on serving certificates meanwhile, for which Kubernetes has no controller."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(work)

        def decide():
            for request in tenant.api.list("csr"):
                if request["spec"]["signerName"].endswith("serving") and not request["status"]:
                    patch = {"status": {"conditions": [{"type": verdict, "status": "True"}]}}
                    tenant.api.patch("csr", request["metadata"]["name"], patch, "", "approval")
            return result.done()

        eventually(decide)
        return result.result()


def pair_of(files, purpose):
    return KeyPair(*[files.pair(purpose).read_bytes()] * 2)


def read_by_kubelet(files):
    return [*files.trusted(), *(pair_of(files, purpose) for purpose in PURPOSES)]


def test_every_kill_leaves_working_credentials_and_the_next_pass_finishes(tenant, cas, tmp_path):
    (old, new), root, node = cas, tmp_path / "node", register(tenant, "killed")
    files, wanted = (
        joined_files(root, tenant, old, "killed"),
        Wanted(old.pem + new.pem, new.pem, "d"),
    )
    original = read_by_kubelet(files)

    def one_pass():
        update_files(files, node, wanted)

    states = deciding(tenant, lambda: states_during(root, one_pass))
    assert len(states) > 15
    for state in states:
        restore(root, state)
        assert files.api().request("GET", "/api/v1/nodes/killed")
        assert all(pair_of(files, purpose).is_whole for purpose in PURPOSES)
        assert files.restart_note.exists() or read_by_kubelet(files) == original

        deciding(tenant, one_pass)
        assert files.trusted() == (wanted.trust, wanted.trust)
        client, server = (pair_of(files, purpose).certificate for purpose in PURPOSES)
        assert all(is_signed_by(leaf, new.pair.certificate) for leaf in (client, server))
        assert is_for(server, LOOPBACK) and is_for(server, "killed")
        assert files.restart_note.exists()
        assert not [path for path in state_of(root) if "candidate" in path.name]


def test_a_certificate_of_another_ca_is_not_installed(tenant, cas, tmp_path):
    old, other, root = cas[0], Authority(tmp_path), tmp_path / "node"
    files, node = joined_files(root, tenant, old, "misled"), register(tenant, "misled")
    before = state_of(root)
    with pytest.raises(ApiFailure, match="was signed by another CA"):
        update_files(files, node, Wanted(old.pem + other.pem, other.pem, "d"))
    assert state_of(root) == before


def test_a_denied_request_keeps_the_serving_certificate_and_the_bundle(tenant, cas, tmp_path):
    (old, new), node = cas, register(tenant, "denied")
    files = joined_files(tmp_path / "node", tenant, old, "denied")
    wanted, before = Wanted(old.pem + new.pem, new.pem, "d"), pair_of(files, "server")
    with pytest.raises(ApiFailure, match="is Denied"):
        deciding(tenant, lambda: update_files(files, node, wanted), "Denied")
    assert pair_of(files, "server") == before
    assert files.trusted() == (old.pem, old.pem)
    assert files.pair("client").stat().st_mode & 0o777 == 0o600


def test_the_old_ca_stays_for_as_long_as_the_server_has_it(tenant, cas, tmp_path):
    (old, new), node = cas, register(tenant, "early")
    files = joined_files(tmp_path / "node", tenant, old, "early")
    deciding(tenant, lambda: update_files(files, node, Wanted(old.pem + new.pem, new.pem, "d")))
    with pytest.raises(ApiFailure, match="certificate verify failed"):
        update_files(files, node, Wanted(new.pem, new.pem, "e"))
    assert old.pem in files.trusted()[0]
