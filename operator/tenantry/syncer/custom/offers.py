"""Finds on the host the kinds that a ClusterVersion names, and tells when their CRDs change."""

from collections.abc import Callable

from tenantry.api.workloads import Workloads
from tenantry.clusters.copies.custom import served_as
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.syncer.tenant.config import Offer


class Offers:
    def __init__(self, context: ControllerContext, on_change: Callable[[], None]) -> None:
        self._informers = context.informers
        self._on_change = on_change
        self._watches: dict[str, Informer] = {}

    async def of(self, policy: Workloads) -> tuple[dict[Resource, Offer], tuple[str, ...]]:
        """Also why the others cannot be offered."""
        offers, failures = {}, []
        for rules in policy.custom_resources:
            crd = await self._crd(rules.name)
            resource = served_as(crd, rules.version) if crd else None
            if crd and resource and resource.namespaced:
                has_status = resource.api_version.partition("/")[2] in crd["with_status"]
                offers[resource] = Offer(rules, crd["generation"], has_status)
                continue
            cause = "it is not namespaced" if resource else "the host does not serve it"
            version = f" {rules.version}" if rules.version else ""
            failures.append(f"{rules.name}{version} cannot be offered: {cause}")
        return offers, tuple(failures)

    async def _crd(self, name: str) -> Object | None:
        if name not in self._watches:
            named = Selection(CRDS, fields=f"metadata.name={name}")
            self._watches[name] = self._informers.informer(named, trim=_summary)
            self._watches[name].subscribe(lambda *_: self._on_change())
        await self._watches[name].wait_synced()
        return self._watches[name].objects.get(Key("", name))


def _summary(crd: Object) -> Object:
    spec = crd["spec"]
    versions = [only(version, "name", "served", "storage") for version in spec["versions"]]
    return {
        "generation": crd["metadata"]["generation"],
        "spec": only(spec, "group", "names", "scope") | {"versions": versions},
        "with_status": [
            v["name"] for v in spec["versions"] if dig(v, "subresources", "status") is not None
        ],
    }
