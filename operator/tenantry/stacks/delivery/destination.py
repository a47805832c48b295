"""The clusters that stacks are applied to: the host, the host as somebody else, and tenants."""

import asyncio
from dataclasses import dataclass, replace
from typing import Self

from tenantry.api.notes import Notes
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.apply.resolve import Scope
from tenantry.apply.target import Target
from tenantry.kube.objects import Object, dig
from tenantry.render.request import Capabilities, Lookup
from tenantry.stacks.delivery.output import RenderInputs
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.permissions import Placement


@dataclass(frozen=True)
class Destination:
    target: Target
    scope: Scope
    lookup: Lookup | None = None
    tenant: VirtualCluster | None = None

    @classmethod
    def on_host(cls, host: Target, placement: Placement) -> Self:
        if not (user := placement.user):
            return cls(host, placement.scope)
        lookup = Lookup(impersonate=user, host=host.client.connection)
        return cls(replace(host, account=user), placement.scope, lookup)

    def inputs_for(self, instance: Object, revision: Revision, notes: Notes) -> RenderInputs:
        return RenderInputs(
            instance=instance,
            behavior=revision.behavior,
            source_digest=revision.sources[""].source.digest,
            namespace=self.scope.namespace,
            cluster=notes.rendered_for or self.target.name,
            lookup=self.lookup,
            is_upgrade=notes.release is not None,
        )

    async def capabilities(self) -> Capabilities:
        client, discovery = self.target.client, self.target.discovery
        version, _ = await asyncio.gather(client.request("GET", "/version"), discovery.refresh())
        kinds = discovery.resources
        names = {name for r in kinds for name in (r.api_version, f"{r.api_version}/{r.kind}")}
        return Capabilities(kube_version=version["gitVersion"], api_versions=tuple(sorted(names)))

    def lacks(self, crd: Object) -> bool:
        group, kind = dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")
        return not self.target.discovery.versions(group, kind)
