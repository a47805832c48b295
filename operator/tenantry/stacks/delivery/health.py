"""Whether a step's children are healthy, by the usual tests or by the rules of their kind."""

from collections.abc import Sequence

from tenantry.api.stackconfiguration import HealthRule
from tenantry.api.wellknown import ASLEEP
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.health import SLEEPS, Unhealthy
from tenantry.apply.objects.pods import STARTING, is_ready, why_not_ready
from tenantry.kube.conditions import find_condition
from tenantry.kube.kinds import CLAIMS, PODS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Selection
from tenantry.render.text import text_of
from tenantry.stacks.delivery.children import follow
from tenantry.stacks.spec.names import RETRY
from tenantry.stacks.spec.permissions import value_at

_CLAIM_RECHECK_SECONDS = 30


async def check_health(owned: OwnedObjects, part: str, rules: Sequence[HealthRule]) -> None:
    unhealthy = await owned.unhealthy(part)
    for entry in owned.inventory.having(part) if rules else ():
        if rules_for(entry.ref, rules) and (live := await follow(owned, entry)):
            unhealthy.pop(entry.ref, None)
            if why := by_rules(rules_for(entry.ref, rules), live):
                unhealthy[entry.ref] = why
    worst_first = sorted(unhealthy.items(), key=lambda item: (not item[1][1], item[1] == SLEEPS))
    for ref, (trouble, failed) in worst_first:
        more = f" (and {len(unhealthy) - 1} more)" if len(unhealthy) > 1 else ""
        if failed:
            if owned.inventory.entries[ref].run:
                more += f"; give the instance's annotation {RETRY} a new value to run it again"
            raise NeedsChange("ChildFailed", f"{ref} {trouble}{more}")
        if unhealthy[ref] == SLEEPS:
            raise NotYet(ASLEEP, f"{ref} {trouble}{more}")
        # No watch tells of a claim's class.
        retry_in = _CLAIM_RECHECK_SECONDS if ref.kind == CLAIMS.kind else None
        raise NotYet("Progressing", f"{ref} {trouble}{more}", retry_in=retry_in)


async def why_pods_wait(owned: OwnedObjects, part: str) -> str | None:
    """Of its unhealthy workloads. Only the reason, since a pod's last words can be anything."""
    client = owned.target.client
    for ref in await owned.unhealthy(part):
        live = await client.get(owned.inventory.entries[ref].resource, ref.key)
        if ref.group == "apps" and (labels := dig(live, "spec", "selector", "matchLabels")):
            selector = ",".join(f"{name}={value}" for name, value in labels.items())
            for pod in await client.list(Selection(PODS, ref.key.namespace, labels=selector)):
                if not is_ready(pod) and (reason := why_not_ready(pod, [])[0]) != STARTING:
                    return f"pod {Key.of(pod)}: {reason}"
    return None


def rules_for(ref: Ref, rules: Sequence[HealthRule]) -> list[HealthRule]:
    return [rule for rule in rules if rule.kind in (ref.kind, f"{ref.kind}.{ref.group}")]


def by_rules(rules: Sequence[HealthRule], live: Object) -> Unhealthy | None:
    """All of them have to hold."""
    if is_deleting(live):
        return "is being deleted", False
    if not _is_current(dig(live, "status"), live):
        return "waits for its controller", False
    found = (_by_condition(r, live) if r.condition else _by_field(r, live) for r in rules)
    return max(filter(None, found), key=lambda why: why[1], default=None)


def _by_condition(rule: HealthRule, live: Object) -> Unhealthy | None:
    condition = find_condition(live, rule.condition or "")
    if not condition or not _is_current(condition, live):
        return f"is not {rule.condition} yet", False
    if condition.get("status") == "True":
        return None
    cause = condition.get("message") or condition.get("reason")
    return f"is not {rule.condition}: {cause}", condition.get("reason") in rule.failed


def _by_field(rule: HealthRule, live: Object) -> Unhealthy | None:
    """It quotes only values that the rule has, since the field may hold anything."""
    value = value_at(live, rule.field or "")
    if text_of(value) in rule.failed:
        return f"has the {rule.field} {text_of(value)}", True
    if rule.healthy and text_of(value) not in rule.healthy:
        return f"waits for its {rule.field} to be {' or '.join(rule.healthy)}", False
    # Go leaves a count of zero out.
    if rule.same_as and (value or 0) != (value_at(live, rule.same_as) or 0):
        return f"waits for its {rule.field} to reach its {rule.same_as}", False
    if not (rule.healthy or rule.same_as or value):
        return f"has no {rule.field} yet", False
    return None


def _is_current(status: Object | None, live: Object) -> bool:
    generation = live["metadata"].get("generation")
    return bool(dig(status, "observedGeneration", default=generation) == generation)
