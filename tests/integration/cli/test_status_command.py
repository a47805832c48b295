import signal

import pytest

from tenantry.kube import yaml
from tests.support.chart import rendered
from tests.support.host import KOPF_RUN
from tests.support.leftovers import AFTER_A_FILE, removing_what_is_added
from tests.support.objects import cluster_version, crd, virtual_cluster
from tests.support.stacks import HOME, Stack, config_map_template
from tests.support.waiting import eventually

TEMPLATE = {"a.yaml.j2": config_map_template(text="{{ spec.text }}")}


# The command looks at the whole cluster.
pytestmark = [pytest.mark.own_host, pytest.mark.long]


@pytest.fixture(scope="module")
def installed(bare_cluster):
    bare_cluster.start_operator().kill()


@pytest.fixture(autouse=True)
def clean(bare, installed):
    with removing_what_is_added(bare, AFTER_A_FILE):
        yield


def status(host, *flags, exits):
    """Both streams, with the padding taken out."""
    result = host.cli("status", *flags)
    text = "".join(f"{' '.join(line.split())}\n" for line in result.stdout.splitlines())
    assert result.returncode == exits, text + result.stderr
    return text + result.stderr


def kubeconfig_of(host, account, path):
    config = yaml.load(host.kubeconfig.read_bytes(), source="kubeconfig")
    token = host("create", "token", account).strip() if account else "expired"
    config["users"][0]["user"] = {"token": token}
    path.write_text(yaml.dump(config))
    return f"--kubeconfig={path}"


def test_a_cluster_that_cannot_be_asked(bare, tmp_path):
    assert "no kubeconfig at" in status(bare, "--kubeconfig=/no/such/file", exits=2)
    assert "there is no namespace typo" in status(bare, "-n", "typo", exits=2)
    stale = kubeconfig_of(bare, None, tmp_path / "kubeconfig")
    assert "refuses the token or certificate" in status(bare, stale, exits=2)


def test_all_is_well_and_asking_causes_no_write(bare):
    operator = bare.start_operator(command=KOPF_RUN)
    writes = operator.writes()
    text = status(bare, exits=0)
    assert f"Leader: process {operator.process.pid} on this machine, version " in text
    assert "Controllers: capi, clusterversion, snapshot, stacks, syncer, virtualcluster" in text
    assert "nothing to list without leader election" in status(bare, "--by-replica", exits=0)
    assert operator.writes() == writes


def test_what_is_suspended_is_shown_and_is_no_fault(bare, operator):
    stack = Stack(bare, "Note", TEMPLATE).install()
    stack.create("fine", text="a")
    stack.put("paused", annotations={"tenantry.dev/suspend": "true"})
    stack.fails("paused", "Suspended")
    bare.apply(crd("Mute"))
    Stack(bare, "Mute", TEMPLATE, crd={"schema": None}).install()
    text = status(bare, exits=0)
    assert "\nNote 1/2\n" in text
    assert "\nNote/paused default Suspended nothing is applied" in text
    assert "Mute.example.com has no room for a Ready condition" in text


def test_each_kind_that_is_not_ready_has_its_reason(bare, operator, namespace):
    host, notes = bare, Stack(bare, "Note", TEMPLATE).install()
    notes.create("fine", text="a")
    snapshot = {"apiVersion": "tenantry.dev/v1alpha1", "kind": "ClusterSnapshot"}
    host.apply(
        {**cluster_version(), "metadata": {"name": "held", "finalizers": ["example.com/a"]}},
        virtual_cluster("stuck", namespace, clusterVersionName="absent"),
        {**snapshot, "metadata": {"name": "lost"}, "spec": {"virtualClusterName": "absent"}},
        notes.instance("broken"),
        Stack(host, "Sourceless", source={"configMap": {"name": "absent"}}).manifest,
    )
    broken = [
        ("VirtualCluster", "stuck", namespace),
        ("ClusterSnapshot", "lost", "default"),
        ("Note", "broken", "default"),
        ("StackConfiguration", "sourceless", HOME),
    ]
    host("delete", "cv", "held", "--wait=false")
    found = [host.wait_ready(*which, status="False")["status"] for which in broken]
    text = status(host, exits=1)
    for (kind, name, place), state in zip(broken, found, strict=True):
        why = " ".join("{reason} {message}".format(**state["conditions"][0]).split())
        assert f"\n{kind}/{name} {place} {why}\n" in text
    assert "ClusterVersion/held - Terminating waiting for the finalizers example.com/a" in text
    assert "Note/fine" not in text
    assert "NOT READY" not in status(host, "-n", "kube-public", exits=0)


def test_a_user_is_told_what_they_may_not_read(bare, operator, namespace, tmp_path):
    host = bare
    host.apply(virtual_cluster("stuck", namespace, clusterVersionName="absent"))
    host.wait_ready("vc", "stuck", namespace, status="False")
    host("create", "serviceaccount", "ann")
    host("create", "role", "read", "-n", namespace, "--verb=list", "--resource=virtualclusters")
    binding = ("rolebinding", "read", "-n", namespace, "--role=read")
    host("create", *binding, "--serviceaccount=default:ann")
    ann = kubeconfig_of(host, "ann", tmp_path / "kubeconfig")
    text = status(host, ann, exits=2)
    assert "you may not read the Lease tenantry-system/tenantry" in text
    assert "virtualclusters.tenancy.x-k8s.io in all namespaces; choose one with -n" in text
    assert f"VirtualCluster/stuck {namespace}" in status(host, ann, "-n", namespace, exits=1)


def test_a_second_one_without_an_election_is_a_fault(bare, operator):
    second = bare.start_operator("--controllers=capi")
    text = status(bare, "-n", "kube-public", exits=1)
    second.kill()
    assert "several operators are at work" in text


def test_one_that_hangs_or_was_killed(bare, operator, tmp_path):
    operator.process.send_signal(signal.SIGSTOP)
    assert "an operator on this machine does not answer" in status(bare, exits=1)
    operator.kill()
    bare.apply(virtual_cluster("unseen"))
    text = status(bare, exits=1)
    assert "Leader: none found" in text
    assert "VirtualCluster/unseen default NotObserved" in text
    bare("create", "serviceaccount", "bob")
    bob = kubeconfig_of(bare, "bob", tmp_path / "kubeconfig")
    assert "Leader: unknown\n" in status(bare, bob, exits=2)


def test_replicas_are_known_by_their_lease_alone(bare, tmp_path):
    quiet = ("--operator-namespace=elected", "-n", "kube-public")
    flags = ("--leader-elect", "--namespace=elected", "--controllers=capi")
    flags += ("--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m")
    leader = bare.start_operator(*flags)
    eventually(lambda: leader.metric("tenantry_leader"))
    other = bare.start_operator(*flags)
    holder = bare.get("lease", "tenantry", "elected")["spec"]["holderIdentity"]
    eventually(lambda: leader.metric("tenantry_shares") == other.metric("tenantry_shares") == 60)
    text = eventually(lambda: status(bare, *quiet, exits=0))
    assert "on this machine" not in text

    # Under another spelling of the server, as from another machine, no local process is found.
    far = tmp_path / "kubeconfig"
    far.write_text(bare.kubeconfig.read_text().replace("127.0.0.1", "localhost"))
    text = status(bare, *quiet, f"--kubeconfig={far}", exits=0)
    assert f"Leader: {holder}, version " in text
    assert "Controllers: capi\n" in text
    assert text.count("\nReplica: ") == 1
    assert f"\n{holder} 60 0 0\n" in text

    bare.kill_operators()
    lapsed = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
    bare.patch("lease", "tenantry", lapsed, "-n", "elected")
    assert f"{holder} last renewed the Lease at 2020" in status(bare, *quiet, exits=1)


@pytest.mark.parametrize(
    ("elects", "exits", "says"),
    [("true", 1, "Leader: none\nStandby: pod one"), ("false", 0, "Controllers: set to *\n")],
)
def test_the_charts_pods(bare, elects, exits, says):
    namespace = f"elects-{elects}"
    flags = (f"--operator-namespace={namespace}", "-n", "kube-public")
    objects = rendered(f"--set=leaderElect={elects},replicas=1")
    [pod] = (o["spec"]["template"] for o in objects if o["kind"] == "Deployment")
    pod["metadata"] |= {"name": "one", "namespace": namespace}
    bare("create", "namespace", namespace)
    bare("create", "serviceaccount", "tenantry", "-n", namespace)
    bare.apply({"apiVersion": "v1", "kind": "Pod", **pod})

    def play_kubelet(**fields):
        patch = {"status": fields}
        bare.patch("pod", "one", patch, "-n", namespace, "--subresource=status")

    waiting = {"waiting": {"reason": "ErrImagePull", "message": "not\x1b[2J found"}}
    play_kubelet(containerStatuses=[{"name": "operator", "image": "tenantry", "state": waiting}])
    assert "pod one cannot get the image tenantry: not [2J found" in status(bare, *flags, exits=1)
    play_kubelet(conditions=[{"type": "Ready", "status": "True"}])
    assert says in status(bare, *flags, exits=exits)
