"""One quota for all of a tenant's namespaces, which a ResourceQuota cannot span."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from decimal import Decimal

from tenantry.apply.pods import has_ended
from tenantry.kube import kinds
from tenantry.kube.objects import Object, Resource, dig
from tenantry.kube.quantities import parse_quantity
from tenantry.tenants.syncer.site import Refused
from tenantry.tenants.syncer.translate.pod_rules import containers_of

Usage = Mapping[str, Decimal]
EXCEEDED = "QuotaExceeded"
_ONE = Decimal(1)


def usage_of(resource: Resource, obj: Object) -> Usage:
    """Under the names that a ResourceQuota has."""
    if resource == kinds.PODS:
        if has_ended(obj):
            return {"count/pods": _ONE}
        needs = {**_needs(obj["spec"], "requests"), **_needs(obj["spec"], "limits")}
        return {"count/pods": _ONE, "pods": _ONE, **needs}
    usage = {resource.plural: _ONE}
    if resource == kinds.CLAIMS:
        usage["requests.storage"] = parse_quantity(obj["spec"]["resources"]["requests"]["storage"])
    if resource == kinds.SERVICES and (kind := obj["spec"]["type"]) in ("NodePort", "LoadBalancer"):
        usage["services.nodeports"] = Decimal(len(obj["spec"]["ports"]))
        usage["services.loadbalancers"] = Decimal(kind == "LoadBalancer")
    return usage


def check_limits_are_set(spec: Object, quota: Mapping[str, str | int]) -> None:
    """Or a pod with no limit would count as one that needs nothing."""
    for name in ("cpu", "memory", "ephemeral-storage"):
        if f"limits.{name}" in quota and not dig(spec, "resources", "limits", name):
            for container in containers_of(spec):
                if not dig(container, "resources", "limits", name):
                    raise Refused(
                        f"the quota needs a {name} limit on {container['name']}", "NoLimit"
                    )


def _needs(spec: Object, kind: str) -> Usage:
    """As the scheduler counts: sidecars add up, and other init containers run one at a time."""
    steady: defaultdict[str, Decimal] = defaultdict(Decimal)
    peak: defaultdict[str, Decimal] = defaultdict(Decimal)
    for container in containers_of(spec):
        is_init = container not in spec["containers"] and container.get("restartPolicy") != "Always"
        for name, text in dig(container, "resources", kind, default={}).items():
            need = steady[name] + parse_quantity(text)
            peak[name] = max(peak[name], need)
            steady[name] = steady[name] if is_init else need
    of_pod = {n: parse_quantity(q) for n, q in dig(spec, "resources", kind, default={}).items()}
    return {f"{kind}.{name}": amount for name, amount in (peak | of_pod).items()}


class Ledger:
    def __init__(self) -> None:
        self._entries: dict[Hashable, Usage] = {}
        self._used: defaultdict[str, Decimal] = defaultdict(Decimal)

    def enter(self, user: Hashable, new: Usage) -> bool:
        """Whether anything was freed."""
        old = self._entries.pop(user, {})
        if new:
            self._entries[user] = new
        for name in old.keys() | new.keys():
            self._used[name] += new.get(name, 0) - old.get(name, 0)
        return any(amount > new.get(name, 0) for name, amount in old.items())

    def check(self, user: Hashable, new: Usage, quota: Mapping[str, str | int]) -> None:
        """Only growth is refused, so what is over a quota that was lowered can still change."""
        old = self._entries.get(user, {})
        for name in sorted(new.keys() & quota.keys()):
            more = new[name] - old.get(name, 0)
            if more > 0 and self._used[name] + more > parse_quantity(quota[name]):
                raise Refused(
                    f"it would exceed the tenant's quota of {quota[name]} {name}", EXCEEDED
                )
