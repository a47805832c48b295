"""The NetworkPolicies that keep a tenant's pods apart from everybody else's.

Policies add up, so a tenant's own could never take away from an allowance for all pods. A deny-all
selects every pod, and the allowance for each direction leaves out the pods that carry its label.
The syncer sets that on those which one of the tenant's own policies selects.
"""

import ipaddress
from collections.abc import Iterable

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.controlplane.components import control_plane_templates
from tenantry.controlplane.networks import INSIDE
from tenantry.kube.kinds import NETWORK_POLICIES
from tenantry.kube.objects import Key, Object
from tenantry.syncer.tenant.config import SyncConfig

DIRECTIONS = ("Ingress", "Egress")
NARROWED = {direction: f"tenantry.dev/own-{direction.lower()}-policy" for direction in DIRECTIONS}
DENY_ALL = "tenantry"
# The deny-all comes last, so that pods which are there already are never cut off.
POLICY_NAMES = ("tenantry-ingress", "tenantry-egress", DENY_ALL)


def allowance(config: SyncConfig, node_addresses: Iterable[str]) -> Object:
    """For each direction, the rules for the tenant's `own` pods, API and DNS, and for `others`."""
    nodes = {ipaddress.ip_network(address) for address in node_addresses}
    public = sorted((n for n in nodes if not any(n.overlaps(known) for known in INSIDE)), key=str)
    values = {
        "config": config,
        "own": {SYNCED_LABEL: config.root},
        "inside_v4": [str(n) for n in (*INSIDE, *public) if n.version == 4],
        "inside_v6": [str(n) for n in (*INSIDE, *public) if n.version == 6],
    }
    return dict(control_plane_templates().render("workload-network.yaml.j2", values)[0])


def policies(namespace: str, config: SyncConfig, node_addresses: Iterable[str]) -> list[Object]:
    allowed = allowance(config, node_addresses)
    specs: list[Object] = [
        {
            "podSelector": {"matchExpressions": [{"key": label, "operator": "DoesNotExist"}]},
            "policyTypes": [direction],
            direction.lower(): allowed["own"][direction] + allowed["others"][direction],
        }
        for direction, label in NARROWED.items()
    ]
    specs.append({"podSelector": {}, "policyTypes": [*DIRECTIONS]})
    sources = (Key(namespace, name) for name in POLICY_NAMES)
    return [
        NETWORK_POLICIES.new(config.host_key(key), metadata=config.marks(key, ""), spec=spec)
        for key, spec in zip(sources, specs, strict=True)
    ]
