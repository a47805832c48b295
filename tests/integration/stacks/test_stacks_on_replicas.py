"""Several operators serve one stack's instances, each its own share."""

import asyncio
import signal
from collections import Counter

import pytest

from tests.support.children import child, listing, note, reference_to, remove, uid_of
from tests.support.objects import virtual_cluster
from tests.support.replicas import elect, name_held_by, wait_balanced
from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

PASSES = "tenantry_reconcile_seconds_count"
# Healthy only once the test gives it an address.
BALANCER = """---
apiVersion: v1
kind: Service
metadata: {name: {{ metadata.name }}}
spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}
"""


def page(text, more=""):
    return {"a.yaml.j2": config_map_template(text=text) + more}


@pytest.fixture
def start(bare):
    def start(count, controllers="stacks", **options):
        """The first leads, unless another already does."""
        flags = (*elect("1h", "30m"), f"--controllers={controllers}")
        started = []
        for _ in range(count):
            started.append(bare.start_operator(*flags, **options))
            wait_balanced(*(o for o in bare.operators if o.process.poll() is None))
        return started

    yield start
    # Or the next test would have to wait out the leases of these.
    bare.kill_operators()
    bare.api.delete("leases", "tenantry", HOME)


def stop(operator):
    operator.process.terminate()
    assert operator.process.wait(60) == 0


def texts(host, namespace):
    pages = host.list("configmaps", "-n", namespace, "-l", "tenantry.dev/owner-uid")
    return Counter(found["data"]["text"] for found in pages)


def give_address(host, name, namespace):
    eventually(lambda: host.get("service", name, namespace))
    status = {"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}}
    host.patch("service", name, status, "--subresource=status", "-n", namespace)


def records(host, purpose):
    return host.list("secrets", "-n", HOME, "-l", f"tenantry.dev/{purpose}")


def revisions(stack):
    return records(stack.host, f"revision={stack.wait()['metadata']['uid']}")


def passes(operator, stack):
    return operator.metric(PASSES, controller=f"stacks/{stack.kind}.example.com")


def test_each_serves_its_share_and_a_hand_over_writes_nothing(bare, start, namespace):
    leader, other = start(2)
    stack = Stack(bare, "Divided", page("one")).install()
    near, *far = (
        name_held_by(bare, operator, namespace, stem)
        for operator, stem in ((leader, "a"), (other, "b"), (other, "c"))
    )
    for name in (near, *far):
        stack.create(name, namespace)
    assert [o.metric("tenantry_objects", kind="Divided") for o in (leader, other)] == [1, 2]
    assert other.metric("tenantry_applied_objects_total") == 2
    stack.install(page("two"))
    assert texts(bare, namespace) == {"two": 3}
    eventually(lambda: len(revisions(stack)) == 1)

    def versions():
        found = [*bare.list("secrets", "-n", HOME), stack.wait()]
        for kind in ("divided", "configmaps", "controllerrevisions", "events"):
            found += bare.list(kind, "-n", namespace)
        return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in found}

    before, had = versions(), passes(other, stack)
    stop(leader)
    eventually(lambda: other.metric(PASSES, controller="stacks") and passes(other, stack) > had)
    assert versions() == before
    bare("delete", "configmap", near, "-n", namespace)
    eventually(lambda: data_of(bare, near, namespace) == {"text": "two"})


@pytest.mark.long
def test_a_rollout_keeps_its_pace_while_the_leader_and_the_shares_move(bare, start, namespace):
    first, second, third = start(3)
    stack = Stack(bare, "Paced", page("one"), rollout={"batch": 2}).install()
    holders = zip("abcdef", (first, second, third) * 2, strict=True)
    a, b, c, d, e, f = (name_held_by(bare, o, namespace, stem) for stem, o in holders)
    for name in (a, b, c, d, e, f):
        stack.create(name, namespace)

    def waits_for(name, moved):
        says = f"{moved} of 6 instances have the new revision; waiting for {namespace}/{name}"
        stack.wait(status="False", reason="RollingOut", says=says)
        eventually(lambda: texts(bare, namespace)["two"] == moved)

    stack.apply(page("two", BALANCER))
    waits_for(a, moved=2)
    # An owner who may write a status does not thereby let the next batch in.
    healthy = {"type": "Ready", "status": "True", "reason": "Healthy", "message": "forged"}
    forged = {"status": {"conditions": [{**healthy, "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}
    bare.patch("paced", b, forged, "--subresource=status", "-n", namespace)
    give_address(bare, a, namespace)
    waits_for(b, moved=2)

    # The next batch is let in while the holder of one of them cannot hear of it.
    third.process.send_signal(signal.SIGSTOP)
    give_address(bare, b, namespace)
    waits_for(d, moved=3)
    give_address(bare, d, namespace)
    stack.wait_for(d, namespace)
    stop(first)
    third.process.send_signal(signal.SIGCONT)
    waits_for(c, moved=4)

    # One that has never seen the old revision serves those who are still on it.
    [fourth] = start(1)
    stop(second)
    stop(third)
    wait_balanced(fourth)
    bare("delete", "configmap", e, f, "-n", namespace)
    eventually(lambda: texts(bare, namespace) == {"two": 4, "one": 2})
    for name in (c, e, f):
        give_address(bare, name, namespace)
    stack.wait()
    assert texts(bare, namespace) == {"two": 6}
    eventually(lambda: len(revisions(stack)) == 1)


@pytest.mark.long
def test_an_edit_that_reverts_and_drops_the_batches_spreads_nothing_bad(bare, start, namespace):
    leader, other = start(2)
    stack = Stack(bare, "Reverted", page("good"), rollout={"batch": 1}).install()
    near, far = name_held_by(bare, leader, namespace), name_held_by(bare, other, namespace, "b")
    for name in (near, far):
        stack.create(name, namespace)
    untouched = bare.get("configmap", far, namespace)
    stack.apply(page("bad", BALANCER)).wait(status="False", says=f"waiting for {namespace}/{near}")

    leader.process.send_signal(signal.SIGSTOP)
    del stack.spec["rollout"]
    stack.apply(page("good"))
    stack.create(far, namespace, edited=True)
    leader.process.send_signal(signal.SIGCONT)
    stack.wait()
    assert texts(bare, namespace) == {"good": 2}
    assert bare.get("configmap", far, namespace) == untouched


@pytest.mark.long
async def test_a_replica_that_lags_moves_no_instance_back(bare, start, namespace, proxy, tmp_path):
    env = {"KUBECONFIG": proxy.write_kubeconfig(tmp_path / "kubeconfig")}

    def scenario():
        [_leader, leaving], [lagging] = start(2), start(1, env=env)
        stack = Stack(bare, "Lagged", page("one")).install()
        stack.create(name_held_by(bare, lagging, namespace, "own"), namespace)
        names = [name_held_by(bare, leaving, namespace, f"n{n}-") for n in range(12)]
        for name in names:
            stack.create(name, namespace)

        proxy.silence(lambda request: request.query.get("labelSelector") == "tenantry.dev/setup")
        stack.apply(page("two"))
        eventually(lambda: texts(bare, namespace) == {"two": 12, "one": 1})
        versions = [bare.get("configmap", name, namespace) for name in names]
        had = passes(lagging, stack)
        stop(leaving)
        eventually(lambda: passes(lagging, stack) > had)
        proxy.cut_silenced()
        stack.wait()
        assert [bare.get("configmap", name, namespace) for name in names] == versions

    await asyncio.to_thread(scenario)


@pytest.mark.long
def test_an_object_stays_for_a_dependent_that_another_replica_has_applied(bare, start, namespace):
    one, other = start(2)
    stack = listing(bare, "Depending")
    near, far = name_held_by(bare, one, namespace), name_held_by(bare, other, namespace, "b")
    stack.create(near, namespace, objects=[note("owner"), note("plain")])
    # Of a kind that the first replica has no other reason to watch.
    dependent = child("v1", "ServiceAccount", "dependent")
    owner = bare.get("configmap", "owner", namespace)
    dependent["metadata"]["ownerReferences"] = [reference_to(owner)]
    stack.create(far, namespace, objects=[dependent])

    remove(stack, near, namespace)
    assert uid_of(bare, "configmap", "owner", namespace)
    assert bare.get("configmap", "plain", namespace) is None


@pytest.mark.long
def test_a_tenant_stays_for_what_another_replica_has_inside_it(bare, start, namespace):
    one, other = start(2, "stacks,virtualcluster,clusterversion")
    outer = listing(bare, "Outer")
    target = {"target": {"virtualClusterFrom": "spec.cluster"}}
    inner = Stack(bare, "Inner", page("inside"), crd=target).install()
    near, far = name_held_by(bare, one, namespace), name_held_by(bare, other, namespace, "b")
    outer.create(near, namespace, objects=[virtual_cluster("held", namespace)])
    inner.create(far, namespace, cluster="held")

    remove(outer, near, namespace)
    tenant = bare.tenant("held", namespace)
    assert uid_of(bare, "vc", "held", namespace)
    tenant("delete", "configmap", far)
    eventually(lambda: data_of(tenant, far) == {"text": "inside"})


@pytest.mark.long
def test_bindings_outlast_a_move_and_go_with_an_instance_that_went_unseen(bare, start, namespace):
    staying, leaving = start(2)
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]
    bare.apply(child("rbac.authorization.k8s.io/v1", "ClusterRole", namespace, rules=rules))
    stack = Stack(bare, "Bound", page("one"), account={"roles": [namespace]}).install()
    gone, kept = (name_held_by(bare, leaving, namespace, stem) for stem in "ab")
    own = name_held_by(bare, staying, namespace, "c")
    for name in (gone, kept, own):
        stack.create(name, namespace)

    def bindings():
        found = bare.list("rolebindings", "-n", namespace, "-l", "tenantry.dev/account-of")
        owners = ((b["metadata"]["annotations"]["tenantry.dev/owner"], b) for b in found)
        return {reference.rpartition("/")[2]: binding for reference, binding in owners}

    before = bindings()
    third = start(1)
    eventually(lambda: sum(o.metric("tenantry_objects", kind="Bound") for o in bare.operators) == 3)
    for operator in (staying, leaving, *third):
        stop(operator)
    bare.api.delete("Bound", gone, namespace)
    bare.patch("bound", gone, {"metadata": {"finalizers": None}}, "-n", namespace)
    start(2)
    eventually(lambda: bindings() == {name: before[name] for name in (kept, own)})
    eventually(lambda: len(bare.list("controllerrevisions", "-n", namespace)) == 2)


@pytest.mark.long
def test_a_kind_is_let_go_everywhere_with_its_configuration(bare, start, namespace):
    leader, other = start(2)
    stack = Stack(bare, "Retired", page("one")).install()
    stack.create(far := name_held_by(bare, other, namespace), namespace)
    bare("delete", "stackconfiguration", stack.name, "-n", HOME, "--wait=false")
    stack.wait(status="False", reason="InUse", says=f"Retired {namespace}/{far}")
    remove(stack, far, namespace)
    bare.wait_gone("stackconfiguration", stack.name, HOME)
    eventually(lambda: other.http("/debug/controllers/stacks/Retired.example.com")[0] == 404)
    assert not records(bare, "setup")

    # Also one that is forced away while no operator runs.
    stack = Stack(bare, "Forced", page("one")).install()
    for operator in (leader, other):
        stop(operator)
    bare("delete", "stackconfiguration", stack.name, "-n", HOME, "--wait=false")
    bare.patch("stackconfiguration", stack.name, {"metadata": {"finalizers": None}}, "-n", HOME)
    start(1)
    eventually(lambda: not records(bare, "setup"))
    stack.install()
