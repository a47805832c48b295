"""What has to come true on the dev node once the faults stop."""

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.kube.objects import Key, dig
from tests.faults import convergence
from tests.faults.manifests import KEEPER
from tests.faults.node.blogs import BLOGS
from tests.faults.node.phoenix import Phoenix
from tests.faults.node.tenants import Edge, Visitor

_ROOT_LABEL = "tenantry.dev/control-plane"


def assert_converged(run):
    """The cheap checks come first, since this is asked again and again."""
    host, users = run.host, run.workload.users
    live = convergence.assert_all_exist(run)
    for obj in live.values():
        convergence.assert_ready(obj)
    for user in users.values():
        user.assert_converged()
    tenants = {n: user.tenant for n, user in users.items() if getattr(user, "tenant", None)}
    in_keeper = tenants[KEEPER].api.list("configmaps", "default") if KEEPER in tenants else []
    convergence.assert_children(run, in_keeper, tenants)
    run.replicas.assert_steady()
    phoenix = users.get(Phoenix.name)
    run.store.assert_holds_only([s.obj for s in phoenix.snapshots.values()] if phoenix else [])
    run.files.assert_the_rest_are_gone()

    new = {n: o for n, o in convergence.everything(run).items() if n not in run.earlier}
    spares = _labelled(new, "Secret", "tenantry.dev/spare")
    assert len(spares) == (Visitor.name in users), spares
    roots = {tenant.root for tenant in tenants.values()}
    found = _labelled(new, "Namespace", _ROOT_LABEL).keys()
    assert roots <= found and len(found) == len(tenants) + len(spares), (found, roots)
    assert {*_labelled(new, "Namespace", SYNCED_LABEL).values()} <= roots
    _assert_volumes(run, len(found))

    owners = {obj["metadata"]["uid"] for obj in live.values()}
    owners |= {tenant.uid for tenant in tenants.values()}
    owners |= {name.removeprefix("spare-") for name in spares}
    owners |= {o["metadata"]["uid"] for (kind, key), o in new.items() if _is_a_users(kind, key)}
    owners |= {
        dig(host.get("vc", t.name, t.namespace), "status", "spare") for t in tenants.values()
    }
    convergence.assert_no_orphans(new, owners)


def _is_a_users(kind, key):
    return (kind, key.namespace) == ("Blog", BLOGS) or kind == "StackConfiguration"


def _labelled(objects, kind, label):
    """The label's values, by the objects' names."""
    found = {
        key.name: dig(o, "metadata", "labels", label)
        for (k, key), o in objects.items()
        if k == kind
    }
    return {name: value for name, value in found.items() if value}


def _assert_volumes(run, control_planes):
    """One for each etcd and each claim that a user wants, and no other."""
    volumes = run.host.api.list("pv")
    volumes = [v for v in volumes if ("PersistentVolume", Key.of(v)) not in run.earlier]
    users = (user for user in run.workload.users.values() if not isinstance(user, Edge))
    claims = {
        Key.of(v).name: (v["status"]["phase"], dig(v, "spec", "claimRef", "name")) for v in volumes
    }
    wanted = [name for user in users for name in user.apps] + ["data-etcd-0"] * control_planes
    assert sorted(claims.values()) == [("Bound", name) for name in sorted(wanted)], claims
