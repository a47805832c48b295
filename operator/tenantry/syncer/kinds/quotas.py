"""Shows the tenant's quota in each namespace, as a ResourceQuota that its API server enforces.

No ResourceQuota spans namespaces, so each one's limit is what the other namespaces have left.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from http import HTTPStatus
from typing import ClassVar

from tenantry.api.wellknown import QUOTA_NAME
from tenantry.api.workloads import Workloads
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import ignoring
from tenantry.kube.quantities import format_quantity, parse_quantity
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.quota import Usage
from tenantry.syncer.tenant.tenant import Tenant

# The rest of the quota counts something else than a ResourceQuota would: only the ConfigMaps and
# Secrets that pods name, for instance. A new custom kind would be refused for minutes, until the
# tenant's controller has counted it.
_SAME_MEANING = re.compile(
    r"pods|services|persistentvolumeclaims|count/pods|requests\.(storage|hugepages-.*|.*/.*)"
    r"|(requests|limits)\.(cpu|memory|ephemeral-storage)"
)
_BY_COUNT = (kinds.INGRESSES, kinds.NETWORK_POLICIES, kinds.DISRUPTION_BUDGETS)
_BYTES = re.compile(r"\w+\.(memory|storage|ephemeral-storage|hugepages-.*)")
# Nothing runs there.
UNLIMITED = ("kube-public", "kube-node-lease")
# Services that are the cluster's own, and have no copy.
_OWN_SERVICES = {"default": 1, "kube-system": 2}
_EVERYWHERE, _SECONDS_BETWEEN_UPDATES = Key("", QUOTA_NAME), 3


class _Shown(dict[str, str]):
    """For each namespace, a digest of the limits that it was last given."""


class ResourceQuotas(SyncedKind):
    resource = kinds.RESOURCE_QUOTAS
    selector: ClassVar = {"fields": f"metadata.name={QUOTA_NAME}"}

    def usage_changed(self, tenant: Tenant) -> None:
        tenant.enqueue_after(self.resource, _EVERYWHERE, _SECONDS_BETWEEN_UPDATES)

    async def run_pass(self, tenant: Tenant, key: Key) -> None:
        if key != _EVERYWHERE:
            return await super().run_pass(tenant, key)
        shown = tenant.state(_Shown)
        for namespace, hard in _limits(tenant, shown).items():
            if digest(hard) != shown[namespace]:
                tenant.enqueue(self.resource, Key(namespace, QUOTA_NAME))
        return None

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        shown, namespace = tenant.state(_Shown), key.namespace
        if not tenant.uid_of(kinds.NAMESPACES, Key("", namespace)) or namespace in UNLIMITED:
            shown.pop(namespace, None)
            return
        hard = _limits(tenant, [namespace])[namespace]
        shown[namespace] = digest(hard)
        had = dig(present, "spec", "hard", default={})
        # The server writes an amount in its own way.
        hard |= {n: had[n] for n in hard.keys() & had if _is_same(hard[n], had[n])}
        with ignoring(HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):  # The namespace is going.
            await tenant.keep(self.resource, self.resource.new(key, spec={"hard": hard}), present)


def _is_same(one: str, other: str) -> bool:
    return parse_quantity(one) == parse_quantity(other)


def _limits(tenant: Tenant, namespaces: Iterable[str]) -> dict[str, dict[str, str]]:
    used: defaultdict[str, defaultdict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for copy in tenant.copies:
        for name, amount in copy.usage.items():
            used[copy.source.namespace][name] += amount
    return {n: hard_limits(tenant.config.policy, used, n) for n in namespaces}


def hard_limits(policy: Workloads, used: Mapping[str, Usage], namespace: str) -> dict[str, str]:
    names = {name: name for name in policy.limits if _SAME_MEANING.fullmatch(name)}
    names |= {resource.plural: f"count/{resource.qualified_name}" for resource in _BY_COUNT}
    if not policy.ingresses.enabled:
        del names["ingresses"]
    # A type that is not allowed has no effect, and so takes nothing.
    if "NodePort" in policy.service_types:
        names["services.nodeports"] = "services.nodeports"
    if "LoadBalancer" in policy.service_types:
        names["services.loadbalancers"] = "services.loadbalancers"
    hard = {}
    for name, shown_as in names.items():
        elsewhere = sum(usage.get(name, 0) for n, usage in used.items() if n != namespace)
        left = max(parse_quantity(policy.limits[name]) - elsewhere, Decimal())
        left += _OWN_SERVICES.get(namespace, 0) if name == "services" else 0
        hard[shown_as] = format_quantity(left, is_bytes=bool(_BYTES.fullmatch(name)))
    return hard
