"""Which live configuration serves a kind, and from which revision."""

from dataclasses import dataclass
from typing import Self

from tenantry.api.stackconfiguration import (
    CONFIGURATIONS,
    StackConfiguration,
    StackConfigurationSpec,
)
from tenantry.apply.objects.ownership import Owner
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Client
from tenantry.stacks.preview.findings.objects import title_of
from tenantry.stacks.records import lock
from tenantry.stacks.records.instances import Records
from tenantry.stacks.records.revisions import Revision, Revisions
from tenantry.stacks.spec.plan import GVK, served_kinds


async def owner_of(client: Client, gvk: GVK) -> Object | None:
    """The configuration that the Lock names."""
    owner = (await lock.owners(client)).get(gvk.name)
    return await client.get(CONFIGURATIONS, Key(*owner.split("/"))) if owner else None


@dataclass(frozen=True)
class Serving:
    configuration: Key
    spec: StackConfigurationSpec
    gvk: GVK
    """In the version that templates see."""
    goal: Revision
    """It may be older than what the source's name means by now."""
    revisions: dict[str, Revision]

    @classmethod
    async def find(cls, records: Records, gvk: GVK) -> Self | None:
        """For any version of the kind."""
        if (live := await owner_of(records.host, gvk)) is None:
            return None
        configuration = StackConfiguration.of(live)
        for served, goal in served_kinds(configuration.status).items():
            if served.name == gvk.name and goal:
                revisions = Revisions(records.host, records.namespace, Owner.of(live))
                await revisions.load()
                if goal not in revisions.by_id:
                    raise no_record(f"the revision of {title_of(live)}", records)
                by_id = revisions.by_id
                return cls(Key.of(live), configuration.spec, served, by_id[goal], by_id)
        return None

    def next_revision(self, applied: str | None) -> Revision:
        return self.revisions.get(applied or "", self.goal) if self.spec.rollout else self.goal

    def check_version(self, gvk: GVK) -> None:
        """The versions of somebody else's CRD may differ in shape."""
        entry = self.spec.behaviors.crds.get(str(self.gvk))
        if gvk != self.gvk and (entry is None or entry.schema_ is None):
            message = f"its templates read it as {self.gvk.api_version}, so give it in that version"
            raise NeedsChange("NotConfigured", message)


def no_record(what: str, records: Records) -> NeedsChange:
    message = f"{what} is not in the namespace {records.namespace}"
    return NeedsChange("NoRecord", f"{message}: set --operator-namespace")
