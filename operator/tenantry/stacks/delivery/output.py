"""What a step renders to. Helm's share is stored, since a chart may draw random values."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tenantry.api.notes import Memo, StepNotes
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.kube.objects import Object, dig, digest
from tenantry.kube.problems import NeedsChange
from tenantry.render.engines.registry import Engines
from tenantry.render.request import Lookup, Rendered, Request
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.values import Referenced, path_in_spec, values_of
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import ADOPT, REFRESH, RETRY, SKIP_HOOKS, SUSPEND
from tenantry.stacks.spec.permissions import value_at
from tenantry.stacks.spec.source import Get, read_credentials

if TYPE_CHECKING:
    from tenantry.kube.rest.client import Client

T = TypeVar("T")

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOT_FOR_TEMPLATES = {_LAST_APPLIED, SUSPEND, SKIP_HOOKS, ADOPT, RETRY, REFRESH}


@dataclass
class Renderer:
    """One for the operator, or for a command."""

    get: Get
    sources: Sources
    engines: Engines

    async def open(self, source: Pinned, namespace: str, secret_name: str | None) -> Path:
        credentials = await read_credentials(self.get, namespace, secret_name)
        return await self.sources.open(source, credentials)

    async def choose(
        self, step: Step, instance: Object, home: str, notes: StepNotes
    ) -> Pinned | None:
        """The chart of the version that the instance asks for. `home` has the credentials."""
        version = value_at(instance, step.version_from) if step.version_from else None
        if not step.choice or version in (None, ""):
            return None
        if not isinstance(version, str):
            raise NeedsChange("VersionNotAllowed", f"{step.version_from} must be text: quote it")
        source = step.choice.wire()
        source["chart"]["chosen"] = version
        if notes.chosen is None or notes.chosen.inputs != digest(source):
            credentials = await read_credentials(self.get, home, step.choice.secret_name)
            pinned = await self.sources.pin(source, credentials)
            notes.chosen = Memo(inputs=digest(source), result=asdict(pinned))
        return Pinned(**notes.chosen.result)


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


def tenant_view(tenant: VirtualCluster) -> Object:
    """Only what stays the same for all of a tenant's life."""
    spec, status = tenant.spec, tenant.status
    return {
        "clusterDomain": spec.cluster_domain,
        "serviceCidr": status.service_cidr or spec.service_cidr,
        "podCidr": status.pod_cidr,
    }


@dataclass(frozen=True, kw_only=True)
class RenderInputs:
    """One step of one instance, to be rendered by one revision."""

    instance: Object
    step: Step
    namespace: str
    source_digest: str = ""
    values: Object | None = None
    """In place of the spec."""
    children: Children | None = None
    tenant: VirtualCluster | None = None
    """The one that the step targets."""
    cluster: str = ""
    client: "Client | None" = None
    """Of that cluster. Without it, a chart sees Helm's default capabilities."""
    lookup: Lookup | None = None
    refresh: str | None = None
    keeps_names: bool = False
    release_name: str = ""
    version: int = 1
    """The release's revision."""

    @property
    def view(self) -> Object:
        view = template_view(self.instance)
        view |= {"children": self.children.by_kind} if self.children else {}
        view |= {"tenant": tenant_view(self.tenant)} if self.tenant else {}
        return view if self.values is None else {**view, "values": self.values}

    @property
    def chart_values(self) -> Object:
        return dig(self.instance, "spec", default={}) if self.values is None else self.values

    def chart_inputs(self, directory: Object) -> str:
        """A chart sees no metadata, so a new label must not draw its passwords again."""
        inputs = [directory, self.source_digest, self.chart_values, self.namespace, self.cluster]
        return digest([*inputs, self.refresh] if self.refresh else inputs)

    @property
    def charts(self) -> list[str]:
        return list(map(self.chart_inputs, self.step.charts))

    @property
    def release(self) -> str:
        """Changes when Helm would call it an upgrade. Empty if no chart takes part."""
        return digest(self.charts) if self.step.charts else ""

    @property
    def action(self) -> str:
        """As the names of Helm's hook events have it."""
        return "upgrade" if self.version > 1 else "install"

    async def with_values(self, referenced: Referenced, engines: Engines) -> "RenderInputs":
        values = await self.supply(lambda: values_of(self.step, self.view, referenced, engines))
        return replace(self, values=values)

    async def supply(self, render: Callable[[], Awaitable[T]]) -> T:
        return await (self.children.supply(render) if self.children else render())

    def request(self, directory: Object, source: Path) -> Request:
        options, target = directory["engine"], self.step.target
        if options["type"] == "kustomize":
            kustomize = {**options.get("kustomize", {}), "keepNames": self.keeps_names}
            options = {**options, "kustomize": kustomize}
        ours = (target.virtual_cluster_from, target.namespace_from or "") if target else ()
        is_spec = self.step.values is None
        return Request(
            source=source,
            directory=directory["directory"],
            instance=self.view,
            namespace=self.namespace,
            options=options,
            cluster=self.client,
            lookup=self.lookup,
            release=self.release_name,
            revision=self.version,
            optional_values=tuple(filter(None, map(path_in_spec, ours if is_spec else ()))),
            kind=f"{self.instance['kind']}.{self.instance['apiVersion']}",
        )


@dataclass
class Output:
    objects: list[Object] = field(default_factory=list)
    hooks: list[Object] = field(default_factory=list)
    crds: list[Object] = field(default_factory=list)
    charts: dict[str, Object] = field(default_factory=dict)
    """What to store, and to hand back as `stored` next time."""
    others: list[list[Object]] = field(default_factory=list)
    """The objects of each directory that is no chart."""
    record: Object | None = None
    """Helm's, if the step has one chart and that has just been rendered."""

    @property
    def storable(self) -> dict[str, Object]:
        others = {digest(objects): {"objects": objects, "hooks": []} for objects in self.others}
        return self.charts | others

    @classmethod
    def of(cls, stored: Iterable[Object]) -> "Output":
        output = cls()
        for found in stored:
            output.objects += found["objects"]
            output.hooks += found["hooks"]
        return output


async def render_step(
    inputs: RenderInputs,
    engines: Engines,
    *,
    open_source: Callable[[], Awaitable[Path]],
    stored: dict[str, Object],
    install_crds: Callable[[list[Object]], Awaitable[None]] | None = None,
) -> Output:
    """`install_crds` is given a chart's before its templates ask the cluster what it serves."""
    output, step = Output(), inputs.step

    async def render(directory: Object) -> Rendered:
        request, crds = inputs.request(directory, await open_source()), []
        if inputs.client and directory in step.charts:
            crds = await engines.crds(request)
            if install_crds:
                await install_crds(crds)
        rendered = await engines.render(request)
        if install_crds:
            await install_crds([crd for crd in rendered.crds if crd not in crds])
        return replace(rendered, crds=crds + [crd for crd in rendered.crds if crd not in crds])

    for directory in step.directories:
        key = inputs.chart_inputs(directory) if directory in step.charts else None
        if key and (kept := stored.get(key)):
            rendered = Rendered(**kept)
        else:
            rendered = await inputs.supply(partial(render, directory))
        if key:
            output.charts[key] = {"objects": rendered.objects, "hooks": rendered.hooks}
            output.record = rendered.record if len(step.charts) == 1 else None
        else:
            output.others.append(rendered.objects)
        output.objects += rendered.objects
        output.hooks += rendered.hooks
        output.crds += rendered.crds
    return output
