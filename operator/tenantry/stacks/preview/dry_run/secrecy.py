"""Which of a dry run's texts may have come from a Secret, and how those are hidden."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace

from tenantry.apply.diff import Difference
from tenantry.apply.objects.changes import Ref
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import Problem
from tenantry.render.redaction import hiding_values_of, without_values
from tenantry.stacks.delivery.output import (
    RenderInputs,
    render_step,
)
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.delivery.values import Referenced
from tenantry.stacks.preview.dry_run.comparing import by_guessing
from tenantry.stacks.preview.dry_run.shown import Shown, children_of
from tenantry.stacks.preview.findings.masking import Mask, decoy, texts_in


@dataclass
class Secrecy:
    instance: Object
    live: Object
    is_frank: bool
    """For whoever may read all that the operator may."""
    has_secrets: bool
    referenced: list[Object] = field(default_factory=list)

    async def find(
        self, shown: Shown, inputs: RenderInputs, others: Mapping[str, Shown]
    ) -> dict[Ref, set[str]]:
        release, step = shown.release, shown.release.step
        read = release.children.kinds_read if release.children else []
        earlier = [others[name].secret for name in step.after]
        has_read = SECRETS.kind in read or any(r.kind in read for refs in earlier for r in refs)
        may_look_up = step.charts and inputs.lookup and not self.is_frank
        if not (release.referenced.values or has_read or may_look_up):
            return {}
        self.has_secrets |= has_read
        decoys = Referenced(list(map(decoy, release.referenced.values)))
        children, engines = children_of(step, others, decoys=True), release.renderer.engines
        control: dict[Ref, Object] = {}
        with suppress(Problem):  # Then all is hidden.
            inputs = replace(inputs, lookup=None, children=children, values=None)
            inputs = await inputs.with_values(decoys, engines)
            output = await render_step(inputs, engines, open_source=release.open_source, stored={})
            found = await by_guessing(release.destination, output)
            control = {ref: item.manifest for ref, item in found.items()}
        secret = {r: set(texts_in(w.manifest, control.get(r))) for r, w in shown.wanted.items()}
        return {ref: texts for ref, texts in secret.items() if texts}

    def masked(self, slot: Slot, difference: Difference, secret: set[str]) -> Difference:
        is_afar = (
            not slot.tenant and difference.ref.key.namespace != Key.of(self.instance).namespace
        )
        if is_afar and not self.is_frank:
            difference = replace(difference, before=None, after=None)
        harmless = set(texts_in(dig(self.live, "spec"))) if self.has_secrets else None
        if secret or harmless is not None:
            difference = Mask(secret, harmless, self.scrubbed).over(difference)
        return difference

    def scrubbed(self, text: str) -> str:
        return without_values(self.referenced, self.instance, text)

    def hiding(self) -> AbstractContextManager[None]:
        """Takes values out of the message of a Problem that is raised inside."""
        hidden = {**self.instance, "values": self.referenced}
        return hiding_values_of(hidden) if self.has_secrets or not self.is_frank else nullcontext()
