"""A step that a dry run has rendered, and its objects as later steps would read them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tenantry.apply.objects.changes import Action, Ref
from tenantry.apply.resolve import Wanted
from tenantry.apply.target import dry_run
from tenantry.kube.objects import Object
from tenantry.kube.problems import ApiError
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.release import Release
from tenantry.stacks.preview.findings.masking import with_decoys
from tenantry.stacks.spec.behavior import Step


@dataclass
class Shown:
    release: Release
    is_checked: bool
    """Whether a server can be asked about its objects."""
    wanted: dict[Ref, Wanted] = field(default_factory=dict)
    actions: dict[Ref, str] = field(default_factory=dict)
    secret: dict[Ref, set[str]] = field(default_factory=dict)
    """The values in each manifest that may have come from a Secret or from `valuesFrom`."""

    async def child(self, ref: Ref) -> Object:
        """As it will be once the step has been applied."""
        item, target = self.wanted[ref], self.release.destination.target
        if ref not in self.actions:
            return await target.client.get(item.resource, ref.key) or item.manifest
        if self.actions[ref] != Action.CREATED:
            with suppress(ApiError):
                marked = self.release.owned.owner.mark(item.manifest)
                return await dry_run(target.applying_client, item.resource, marked)
        return item.manifest


def children_of(step: Step, shown: Mapping[str, Shown], *, decoys: bool) -> Children | None:
    refs = [(shown[name], ref) for name in step.after for ref in shown[name].wanted]

    async def read(kind: str) -> list[Object]:
        found = [(s, ref, await s.child(ref)) for s, ref in refs if ref.kind == kind]
        return [with_decoys(c, s.secret.get(r, ())) if decoys else c for s, r, c in found]

    return Children({ref.kind for _, ref in refs}, read) if step.after else None
