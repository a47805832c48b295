"""Makes the operator a tenant's metrics server, if the host has one."""

import base64
from collections.abc import Iterable

from tenantry.api.wellknown import METRICS_API, SYNCED_LABEL
from tenantry.kube.kinds import API_SERVICES, CLUSTER_ROLES, RUNTIME_CLASSES, SERVICES
from tenantry.kube.objects import Key, Object, Resource, dig, digest
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.config import FROM_HOST
from tenantry.syncer.tenant.tenant import Host, Tenant

POD_METRICS = Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
NODE_METRICS = Resource(POD_METRICS.api_version, "NodeMetrics", "nodes", namespaced=False)
_READER = Key("", "system:tenantry:metrics-reader")
_NAMESPACE = "kube-system"
_PROBE_SECONDS, _QUICK_PROBES, _LATER_PROBE_SECONDS = 1, 10, 60


class _Probes:
    made = 0


class MetricsApi(SyncedKind):
    """Not watched in the tenant, so that whoever deletes it has time to install their own."""

    resource = API_SERVICES
    host_verbs = ("list", "watch")
    selector = None

    def watch_host(self, host: Host) -> None:
        named = Selection(API_SERVICES, fields=f"metadata.name={METRICS_API.name}")
        host.watch(
            named, lambda tenant, *_: tenant.enqueue(API_SERVICES, METRICS_API), lambda _: {}
        )

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [METRICS_API]

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        if present and not dig(present, "metadata", "labels", SYNCED_LABEL):
            return  # The tenant's own.
        if key not in tenant.host.objects(API_SERVICES):
            if present:
                await tenant.client.delete_object(API_SERVICES, present)
            return
        if not present:
            await _check_reaches_us(tenant)
        for resource, wanted in _manifests(tenant):
            await tenant.keep(resource, wanted, await tenant.client.get(resource, Key.of(wanted)))


def server_name(root: str) -> str:
    """What that tenant's API server asks for in its handshake."""
    return f"{_service_name(root)}.{_NAMESPACE}.svc"


def _service_name(root: str) -> str:
    return f"tenantry-metrics-{digest(root)}"


async def _check_reaches_us(tenant: Tenant) -> None:
    """An API that does not answer would hold up the deletion of every namespace."""
    if not tenant.has_called:
        probe = RUNTIME_CLASSES.new(Key("", "tenantry-probe"), handler="probe")
        path = RUNTIME_CLASSES.collection_path()
        await tenant.client.request("POST", path, params={"dryRun": "All"}, body=probe)
    if not tenant.has_called:
        (probes := tenant.state(_Probes)).made += 1
        seconds = _PROBE_SECONDS if probes.made < _QUICK_PROBES else _LATER_PROBE_SECONDS
        raise NotYet("Starting", "its API server has not called yet", retry_in=seconds)


def _manifests(tenant: Tenant) -> list[tuple[Resource, Object]]:
    callback, service = tenant.callback, Key(_NAMESPACE, _service_name(tenant.root))
    target = callback.address
    if ":" in target:  # An IPv4 address passes for a name, and the host's DNS has one for this.
        pod = f"{target.replace(':', '-')}.{tenant.host.client.connection.namespace}.pod"
        target = f"{callback.service or pod}.{tenant.config.policy.dns.host_domain}"
    group, version = POD_METRICS.api_version.split("/")
    roles = {
        f"rbac.authorization.k8s.io/aggregate-to-{r}": "true" for r in ("view", "edit", "admin")
    }
    reading = {"apiGroups": [group], "resources": ["pods", "nodes"], "verbs": ["get", "list"]}
    api = {
        "group": group,
        "version": version,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": service.namespace, "name": service.name, "port": callback.port},
        "caBundle": base64.b64encode(callback.authority).decode(),
    }
    named = {"type": "ExternalName", "externalName": target}
    return [
        (SERVICES, SERVICES.new(service, metadata={"labels": {FROM_HOST: "true"}}, spec=named)),
        (CLUSTER_ROLES, CLUSTER_ROLES.new(_READER, metadata={"labels": roles}, rules=[reading])),
        (API_SERVICES, API_SERVICES.new(METRICS_API, spec=api)),
    ]
