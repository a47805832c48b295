"""A tenant's PodDisruptionBudgets, so that a drain of the host respects them."""

from tenantry.kube.conditions import find_condition
from tenantry.kube.kinds import DISRUPTION_BUDGETS
from tenantry.kube.objects import Object, dig, only
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.tenant.config import SyncConfig

_NONE_MAY_GO = 2**31 - 1


class DisruptionBudgets(CopiedKind):
    """The tenant's own controller writes their status, so none comes up."""

    resource = DISRUPTION_BUDGETS
    exclusive = ("spec",)
    is_passed_up = False

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        given = obj.get("spec", {})
        spec = {**only(given, "unhealthyPodEvictionPolicy"), "minAvailable": _fewest_pods(obj)}
        if "selector" in given:
            spec["selector"] = config.own_pods(given["selector"])
        return config.copy_of(self.resource, obj, spec=spec)


def _fewest_pods(budget: Object) -> int:
    """As a number, since the host cannot see how many replicas the pods' controllers want."""
    if isinstance(asked := dig(budget, "spec", "minAvailable"), int):
        return asked
    status = budget.get("status", {})
    has_failed = dig(find_condition(budget, "DisruptionAllowed"), "reason") == "SyncFailed"
    is_current = status.get("observedGeneration") == budget["metadata"].get("generation")
    if has_failed or not is_current or not status.get("expectedPods"):
        return _NONE_MAY_GO  # The tenant would refuse an eviction too.
    return int(status["desiredHealthy"])
