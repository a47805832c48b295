"""An instance's outputs, worked out from its live children: for its status, and for a Secret."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenantry.api.notes import Memo, Notes
from tenantry.api.stackconfiguration import KindBehavior
from tenantry.apply.applier import OwnedObjects
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, digest, encode_data
from tenantry.kube.problems import NotYet, Problem
from tenantry.render.engines.registry import Engines
from tenantry.render.redaction import holds_text_of
from tenantry.render.text import json_of, text_of
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.output import template_view
from tenantry.stacks.spec.names import OUTPUTS, part_of
from tenantry.stacks.spec.permissions import home_of

MAX_OUTPUT = 4096
"""For one in the status, which the operator holds in memory for every instance."""
_WAITING = "WaitingForOutput"


@dataclass(frozen=True)
class Outputs:
    instance: Object
    options: KindBehavior
    live_children: Callable[[], Children]
    engines: Engines
    secret_values: list[Object]

    @property
    def secret_key(self) -> Key:
        name = f"{Key.of(self.instance).name}-{self.instance['kind'].lower()}-outputs"
        return Key(home_of(self.instance), name)

    async def for_status(self, notes: Notes) -> tuple[Object, Problem | None]:
        """Those that can be worked out, and why another cannot."""
        templates, children, memo = self.options.outputs, self.live_children(), notes.outputs
        shown = dig(self.instance, "status", "outputs", default={})
        await children.fetch(memo.result["reads"] if memo else ())
        if memo is None or memo.inputs != self._digest(templates, children, shown):
            results = await self._evaluate("outputs", templates, children, with_secrets=False)
            results = {name: self._checked(name, result) for name, result in results.items()}
            shown = {n: r for n, r in results.items() if not isinstance(r, Problem | None)}
            trouble = next((r.message for r in results.values() if isinstance(r, Problem)), None)
            memo = notes.outputs = Memo(
                inputs=self._digest(templates, children, shown),
                result={"trouble": trouble, "reads": children.kinds_read},
            )
        trouble = memo.result["trouble"]
        return shown, NotYet(_WAITING, trouble) if trouble else None

    async def apply_secret(self, owned: OwnedObjects) -> None:
        """All its keys or none, so that whoever mounts it never finds one missing."""
        templates, children = self.options.secret_outputs, self.live_children()
        notes, part = owned.inventory.notes.of_step(OUTPUTS), part_of(OUTPUTS)
        await children.fetch(notes.reads)
        if await owned.is_current(part, self._digest(templates, children)):
            return
        results = await self._evaluate("secretOutputs", templates, children, with_secrets=True)
        for result in results.values():
            if isinstance(result, Problem):
                raise NotYet(_WAITING, result.message)
        data = {name: text_of(result).encode(errors="replace") for name, result in results.items()}
        secret, notes.reads = (
            SECRETS.new(self.secret_key, data=encode_data(data)),
            children.kinds_read,
        )
        await owned.apply(part, [secret], revision=self._digest(templates, children))

    def _digest(self, templates: Object, children: Children, *more: Object) -> str:
        view = template_view(self.instance)
        return digest([templates, view, children.by_kind, self.secret_values, *more])

    async def _evaluate(
        self, field: str, templates: Object, children: Children, *, with_secrets: bool
    ) -> Object:
        async def evaluate() -> Object:
            by_kind = dict(children.by_kind)
            if not with_secrets and (secrets := by_kind.get(SECRETS.kind)):
                by_kind[SECRETS.kind] = {name: _without_data(s) for name, s in secrets.items()}
            named = {f"{field}.{name}": text for name, text in templates.items()}
            view = {**template_view(self.instance), "children": by_kind}
            return await self.engines.evaluate(named, view)

        results = await children.supply(evaluate) if templates else {}
        return {name: results[f"{field}.{name}"] for name in templates}

    def _checked(self, name: str, result: Any) -> Any:
        if isinstance(result, Problem):
            is_secret = SECRETS.kind in self.options.outputs[name]
            hint = "; only secretOutputs can read a Secret's data" * is_secret
            return NotYet(_WAITING, result.message + hint)
        if len(json_of(result)) > MAX_OUTPUT:
            return NotYet(_WAITING, f"outputs.{name} is longer than {MAX_OUTPUT} characters")
        if holds_text_of(self.secret_values, self.instance, json_of(result)):
            cause = "holds a value from a Secret of valuesFrom, and belongs in secretOutputs"
            return NotYet(_WAITING, f"outputs.{name} {cause}")
        return result.strip() if isinstance(result, str) else result


def _without_data(secret: Object) -> Object:
    """Nor its annotations, one of which may be kubectl's copy of it."""
    metadata = {name: value for name, value in secret["metadata"].items() if name != "annotations"}
    return {"metadata": metadata, "type": secret.get("type")}
