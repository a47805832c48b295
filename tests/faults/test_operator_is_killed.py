import json

from tests.support.host import assert_nothing_is_left, processes_under
from tests.support.objects import config_map, virtual_cluster
from tests.support.waiting import eventually

KEYS = ("root-ca", "etcd-signer", "serviceaccount-rsa", "encryption-config")


def keys_in(host, root):
    secrets = host.list("secrets", "-n", root)
    return {s["metadata"]["name"]: s["data"] for s in secrets if s["metadata"]["name"] in KEYS}


def kill_once(operator, holds):
    """With no pause between looks, since some of these moments last milliseconds."""
    for _ in range(100_000):
        if holds():
            return operator.kill()
    raise AssertionError("the moment never came")


def test_creation_is_finished_whenever_it_was_cut_short(bare, operator):
    operator.kill()
    bare.apply(virtual_cluster("cut"))

    def applied():
        return operator.metric("tenantry_applied_objects_total")

    def running(name):
        return lambda: name in processes_under(bare.folder.tenants).values()

    keys = {}
    for moment in (applied, applied, running("kube-apiserver"), running("kube-controller-manager")):
        operator = bare.launch_operator()
        kill_once(operator, moment)
        root = bare.get("vc", "cut")["status"]["clusterNamespace"]
        assert keys_in(bare, root).items() >= keys.items()
        keys = keys_in(bare, root)

    bare.start_usual_operator()
    tenant = bare.tenant("cut")
    assert len(keys) == len(KEYS)
    assert keys_in(bare, tenant.root) == keys
    assert sorted(processes_under(bare.folder.tenants).values()) == [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
    ]


def test_a_restart_over_a_running_tenant_changes_nothing(bare, operator):
    tenant = bare.create_tenant("cut")
    tenant.apply(config_map("note", text="kept"))

    def state():
        kinds = "vc,cv,locks,secrets,namespaces,crds"
        objects = bare.list(kinds, "-A")
        versions = {o["metadata"]["uid"]: o["metadata"]["resourceVersion"] for o in objects}
        return versions, processes_under(tenant.folder)

    eventually(lambda: bare.get("cv", "default")["status"]["tenants"] == 1)
    before = state()
    operator.kill()
    assert tenant.recall("note") == {"text": "kept"}

    operator = bare.start_operator("--min-resync-period=200ms")
    for name in ("virtualcluster", "clusterversion"):
        passes = "tenantry_reconcile_seconds_count"
        eventually(lambda: operator.metric(passes, controller=name) >= 5)  # noqa: B023
    assert operator.writes() == 0
    assert state() == before

    # The processes were not only left alone, but taken over.
    tenant.program("etcd").kill()
    assert tenant.recall("note") == {"text": "kept"}


def test_what_died_meanwhile_is_started_again(bare, operator):
    tenant = bare.create_tenant("cut")
    tenant.apply(config_map("note", text="again"))
    operator.kill()
    for name in ("etcd", "kube-apiserver", "kube-controller-manager"):
        tenant.program(name).kill()

    bare.start_usual_operator()
    assert tenant.recall("note") == {"text": "again"}


def test_another_state_dir_does_not_start_a_tenant_empty(bare, operator, tmp_path):
    bare.create_tenant("cut")
    operator.kill()
    bare.start_operator(f"--state-dir={tmp_path}")
    bare.wait_ready("vc", "cut", status="False", reason="DataLost", says="state-dir")
    assert not list(tmp_path.iterdir())


def test_deletion_is_finished_whenever_it_was_cut_short(bare, operator):
    tenant = bare.create_tenant("cut")
    obj = bare.get("vc", "cut")
    operator.kill()
    bare("delete", "vc", "cut", "--wait=false")

    def namespace_is_going():
        namespace = bare.get("namespace", tenant.root)
        return not namespace or "deletionTimestamp" in json.dumps(namespace)

    for moment in (lambda: len(processes_under(tenant.folder)) < 3, namespace_is_going):
        kill_once(bare.launch_operator(), moment)

    bare.start_usual_operator()
    assert_nothing_is_left(bare, obj)
