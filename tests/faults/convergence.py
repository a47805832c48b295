"""What has to come true once the faults stop. It is worked out from the users' wishes alone."""

from collections import defaultdict

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.discovery import AGGREGATED, resources_in
from tests.faults import manifests
from tests.faults.manifests import SHOP, SQUATTED, STACKS
from tests.faults.workload import configuration_of, name_of
from tests.support.kubectl import ready

_OWNER_LABELS = [f"tenantry.dev/{n}" for n in ("owner-uid", "inventory", "revision", "output")]
# Upstream's controllers make these, and remove them in their own time.
_NOT_OURS = {"Event", "Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice"}
_RELEASE = "helm.sh/release.v1"


def listed(run, resource, **selection):
    try:
        return run.host.call(run.host.client.list(Selection(resource, **selection)))
    except ApiError as error:
        if error.code != 404:
            raise
        return []


def assert_all_exist(run):
    """Returns what the users have asked for, as the server has it."""
    workload = run.workload
    assert workload.push(), f"these are still there: {workload.doomed}"
    live = {name_of(o): o for resource in workload.resources for o in listed(run, resource)}
    live = {name: obj for name, obj in live.items() if name not in run.not_the_workloads}
    assert live.keys() == workload.wanted.keys()
    return live


def assert_ready(obj):
    condition = ready(obj)
    is_current = condition.get("observedGeneration") == obj["metadata"]["generation"]
    assert is_current, f"{obj['kind']} {Key.of(obj)} has not been looked at"
    if Key.of(obj).name == SQUATTED:
        assert condition["reason"] == "NameTaken", condition
    else:
        assert condition["status"] == "True", f"{obj['kind']} {Key.of(obj)}: {condition['message']}"


def assert_children(run, config_maps_in_keeper, tenant_names):
    wanted, on_host, in_tenant = run.workload.wanted, {}, {}
    for (kind, key), obj in wanted.items():
        if kind in STACKS and key.name != SQUATTED:
            edition = wanted[configuration_of(kind)]["metadata"]["labels"]["edition"]
            children = manifests.config_maps_of(obj, edition)
            (in_tenant if kind == "Addon" else on_host).update(children)
    on_host |= {Key.of(o).name: o["data"] for o in run.strangers if Key.of(o).namespace == SHOP}
    assert _data(listed(run, kinds.CONFIG_MAPS, namespace=SHOP)) == on_host
    assert _data(config_maps_in_keeper) == in_tenant
    secrets = listed(run, kinds.SECRETS, namespace=SHOP)
    assert_releases(secrets, {key.name for kind, key in wanted if kind == "Chart"})
    found = {Key.of(secret).name for secret in secrets if secret["type"] != _RELEASE}
    expected = {f"site-{key.name}" for kind, key in wanted if kind == "Site"}
    expected |= {f"{name}-kubeconfig" for name in tenant_names}
    # Whether it got as far as its Secret before the name that is taken is not promised.
    undecided = expected & {f"site-{SQUATTED}"}
    assert found - undecided == expected - undecided


def assert_releases(secrets, names):
    """Helm shows each as deployed, in its last revision and in no other, and shows no others."""
    history = defaultdict(dict)
    for labels in (
        secret["metadata"]["labels"] for secret in secrets if secret["type"] == _RELEASE
    ):
        history[labels["name"]][int(labels["version"])] = labels["status"]
    assert history.keys() == names
    for name, statuses in history.items():
        deployed = [version for version, status in statuses.items() if status == "deployed"]
        assert deployed == [max(statuses)], f"the release {name} has {statuses}"
        assert not any(status.startswith("pending") for status in statuses.values()), statuses


def _data(objects):
    found = {Key.of(obj).name: obj["data"] for obj in objects}
    return {name: data for name, data in found.items() if name != "kube-root-ca.crt"}


def everything(run):
    """Of every kind that the server has, whether or not the operator is known to use it."""
    preferred = {}
    for path in ("/api", "/apis"):
        listing = run.host.call(run.host.client.request("GET", path, accept=AGGREGATED))
        for resource, entry in resources_in(listing):
            if "watch" in entry["verbs"] and resource.kind not in _NOT_OURS:
                preferred.setdefault((resource.group, resource.plural), resource)
    return {
        (resource.kind, Key.of(obj)): obj
        for resource in preferred.values()
        for obj in listed(run, resource, metadata_only=True)
    }


def assert_no_orphans(objects, owners):
    for name, obj in objects.items():
        labels = dig(obj, "metadata", "labels", default={})
        assert "deletionTimestamp" not in obj["metadata"], f"{name} is stuck"
        assert {labels[n] for n in _OWNER_LABELS if n in labels} <= owners, f"{name} is orphaned"
