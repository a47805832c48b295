"""Which pods the tenant's own policies select, and so have to leave the blanket allowance.

It goes by the policies in the tenant, not by their copies: one that is refused still closes.
"""

import json

from tenantry.kube.kinds import NETWORK_POLICIES, PODS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.selectors import selects
from tenantry.syncer.tenant.isolation import NARROWED
from tenantry.syncer.tenant.tenant import Tenant

LONGEST_SELECTOR = 1024


class _Selectors(dict[Key, tuple[str, str]]):
    """For each policy, its version, and as JSON its selector and directions."""


def note_policy(tenant: Tenant, key: Key, policy: Object | None) -> None:
    """Gives the pods of its namespace a pass if it selects others than it did."""
    known = tenant.state(_Selectors)
    _, before = known.pop(key, (None, None))
    if policy:
        selector = policy["spec"].get("podSelector", {})
        selector = {} if is_too_long(selector) else selector
        version = policy["metadata"]["resourceVersion"]
        known[key] = version, json.dumps([selector, policy["spec"]["policyTypes"]])
    if known.get(key, (None, None))[1] != before or not policy:
        pods = tenant.copies.of(PODS)
        tenant.enqueue_sources(pod for pod in pods if pod.source.namespace == key.namespace)


def is_too_long(selector: Object) -> bool:
    return len(json.dumps(selector)) > LONGEST_SELECTOR


async def policy_labels(tenant: Tenant, pod: Object) -> dict[str, str]:
    """A policy that has had no pass yet is read now, so that a new pod never starts open."""
    known, watched = tenant.state(_Selectors), tenant.watches[NETWORK_POLICIES].objects
    namespace, labels = Key.of(pod).namespace, dig(pod, "metadata", "labels", default={})
    for key in [key for key in watched if key.namespace == namespace]:
        if known.get(key, [None])[0] != dig(watched.get(key), "version"):
            note_policy(tenant, key, await tenant.read(NETWORK_POLICIES, key))
    policies = (json.loads(known[k][1]) for k in watched if k.namespace == namespace and k in known)
    return {
        NARROWED[direction]: "true"
        for selector, directions in policies
        if selects(selector, labels)
        for direction in directions
    }
