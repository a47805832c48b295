"""What an instance renders to. Helm's share is stored, since a chart may draw random values."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.kube.objects import Object, dig, digest
from tenantry.render.engines.registry import Engines
from tenantry.render.request import Capabilities, Lookup, Rendered, Request
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.spec.behavior import Behavior
from tenantry.stacks.spec.names import ADOPT, RETRY, SKIP_HOOKS, SUSPEND
from tenantry.stacks.spec.source import Get, read_credentials

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOT_FOR_TEMPLATES = {_LAST_APPLIED, SUSPEND, SKIP_HOOKS, ADOPT, RETRY}


@dataclass
class Renderer:
    """One for the operator, or for a command."""

    get: Get
    sources: Sources
    engines: Engines

    async def open(self, source: Pinned, namespace: str, secret_name: str | None) -> Path:
        credentials = await read_credentials(self.get, namespace, secret_name)
        return await self.sources.open(source, credentials)


def template_view(instance: Object) -> Object:
    """Only what changes when somebody means to change it."""
    metadata = instance["metadata"]
    annotations = dig(metadata, "annotations", default={})
    return {
        "apiVersion": instance["apiVersion"],
        "kind": instance["kind"],
        "metadata": {
            **{name: metadata.get(name, "") for name in ("name", "namespace", "uid")},
            "labels": dig(metadata, "labels", default={}),
            "annotations": {k: v for k, v in annotations.items() if k not in _NOT_FOR_TEMPLATES},
        },
        "spec": dig(instance, "spec", default={}),
    }


@dataclass(frozen=True, kw_only=True)
class RenderInputs:
    """One instance, to be rendered by one revision."""

    instance: Object
    behavior: Behavior
    namespace: str
    source_digest: str = ""
    cluster: str = ""
    lookup: Lookup | None = None
    is_upgrade: bool = False

    def chart_inputs(self, step: Object) -> str:
        """A chart sees no metadata, so a new label must not draw its passwords again."""
        spec = dig(self.instance, "spec", default={})
        return digest([step, self.source_digest, spec, self.namespace, self.cluster])

    @property
    def release(self) -> str:
        """Changes when Helm would call it an upgrade. Empty if no chart takes part."""
        charts = self.behavior.steps[0].charts
        return digest(list(map(self.chart_inputs, charts))) if charts else ""

    @property
    def action(self) -> str:
        """As the names of Helm's hook events have it."""
        return "upgrade" if self.is_upgrade else "install"


@dataclass
class Output:
    objects: list[Object] = field(default_factory=list)
    hooks: list[Object] = field(default_factory=list)
    crds: list[Object] = field(default_factory=list)
    charts: dict[str, Object] = field(default_factory=dict)
    """What to store, and to hand back as `stored` next time."""


async def render_instance(
    inputs: RenderInputs,
    engines: Engines,
    *,
    open_source: Callable[[], Awaitable[Path]],
    stored: dict[str, Object],
    capabilities: Callable[[], Awaitable[Capabilities]] | None = None,
) -> Output:
    """Without `capabilities`, a chart sees Helm's defaults."""
    output = Output()
    for step in inputs.behavior.steps[0].directories:
        key = inputs.chart_inputs(step) if step in inputs.behavior.steps[0].charts else None
        if key and (kept := stored.get(key)):
            rendered = Rendered(**kept)
        else:
            request = Request(
                source=await open_source(),
                directory=step["directory"],
                instance=template_view(inputs.instance),
                namespace=inputs.namespace,
                options=step["engine"],
                capabilities=await capabilities() if key and capabilities else None,
                lookup=inputs.lookup,
                is_upgrade=inputs.is_upgrade,
                kind=f"{inputs.instance['kind']}.{inputs.instance['apiVersion']}",
            )
            rendered = await engines.render(request)
        if key:
            output.charts[key] = {"objects": rendered.objects, "hooks": rendered.hooks}
        output.objects += rendered.objects
        output.hooks += rendered.hooks
        output.crds += rendered.crds
    return output
