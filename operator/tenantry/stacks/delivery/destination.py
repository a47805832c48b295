"""The clusters that stacks are applied to: the host, the host as somebody else, and tenants."""

from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Self

from tenantry.api.stackconfiguration import Account
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.normalize import normalize
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.resolve import Scope
from tenantry.apply.target import Target
from tenantry.clusters.names import tenant_in
from tenantry.kube.kinds import CLUSTER_ROLES, CRDS, NAMESPACES, ROLES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet, Transient, ignoring
from tenantry.render.request import Lookup
from tenantry.stacks.delivery.output import Output, RenderInputs
from tenantry.stacks.spec import grants
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import CREATED_FOR
from tenantry.stacks.spec.permissions import Placement


@dataclass(frozen=True)
class Destination:
    target: Target
    scope: Scope
    lookup: Lookup | None = None
    tenant: VirtualCluster | None = None
    account: Account | None = None

    @classmethod
    def on_host(cls, host: Target, placement: Placement) -> Self:
        if not (user := placement.user):
            return cls(host, placement.scope, account=placement.account)
        lookup = Lookup(impersonate=user, group=placement.group, host=host.client.connection)
        target = replace(host, account=user, account_group=placement.group)
        return cls(target, placement.scope, lookup, account=placement.account)

    async def check_grants(self, owner: Owner, output: Output) -> None:
        """Before anything of the output is applied, and before any of its hooks runs."""
        if not (account := self.account):
            return
        client, home = self.target.client, self.scope.namespace
        for role in grants.check(output.objects, output.hooks, account, home):
            kind, key = role.name
            live = await client.get(ROLES if kind == ROLES.kind else CLUSTER_ROLES, key)
            if live and not (role.rules and owner.has(live, "")):
                grants.check_live(role.name, live, account, home)

    def inputs_for(
        self, instance: Object, step: Step, source_digest: str, inventory: Inventory
    ) -> RenderInputs:
        """With what the inventory remembers of the step."""
        notes = inventory.notes.of_step(step.name)
        return RenderInputs(
            instance=instance,
            step=step,
            source_digest=source_digest,
            tenant=self.tenant,
            namespace=self.scope.namespace,
            cluster=inventory.notes.rendered_for or self.target.name,
            client=self.target.client,
            lookup=self.lookup,
            refresh=notes.refresh,
            keeps_names=notes.keeps_names,
            release_name=notes.release_name or instance["metadata"]["name"],
            version=max(notes.version, 1) + 1 if notes.release else 1,
        )

    def lacks(self, crd: Object) -> bool:
        group, kind = dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")
        return not self.target.discovery.versions(group, kind)

    async def install_crds(self, crds: list[Object], *, upgrading: bool) -> None:
        """They are in no inventory: as with Helm, instances share them and none removes them."""
        if not crds:
            return
        client, discovery = self.target.applying_client, self.target.discovery
        await discovery.refresh()
        for crd in crds if upgrading else filter(self.lacks, crds):
            if self.scope.confined:
                need = "to be upgraded:" if upgrading else "missing: install it, or"
                message = f"the chart's CRD {Key.of(crd)} is {need} set allowClusterScope"
                raise Transient("OutOfScope", message)
            with ignoring(HTTPStatus.CONFLICT):
                write = client.apply if upgrading else client.create
                await write(CRDS, normalize(crd, namespaced=False))
        for crd in filter(self.lacks, crds):
            if any(dig(version, "served") for version in dig(crd, "spec", "versions", default=[])):
                message = f"the CRD {Key.of(crd)} is not established yet"
                raise NotYet("WaitingForCRD", message, retry_in=0.5)

    async def create_namespace(self, owner: Owner) -> None:
        """In a tenant. As with Helm, it is in no inventory, and so is never deleted."""
        client, key = self.target.client, Key("", self.scope.namespace)
        if key.name == "default" or not tenant_in(self.target.name):
            return
        if not await client.get(NAMESPACES, key, metadata_only=True):
            metadata = {"annotations": {CREATED_FOR: owner.reference}}
            with ignoring(HTTPStatus.CONFLICT):
                await client.create(NAMESPACES, NAMESPACES.new(key, metadata=metadata))
