"""The operator's render on the user's machine, with the files given in place of a cluster."""

import tempfile
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.api.stackconfiguration import CONFIGURATIONS, Source
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.normalize import normalize
from tenantry.apply.resolve import Scope
from tenantry.kube.objects import DNS_LABEL, DNS_NAME, Key, Object, Resource, in_namespace
from tenantry.kube.problems import NeedsChange, Problem, did_you_mean
from tenantry.kube.schema import admit, schema_in
from tenantry.render.engines.registry import Engines
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.delivery import identity
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.output import (
    Output,
    Renderer,
    RenderInputs,
    render_step,
    template_view,
)
from tenantry.stacks.delivery.values import merge, read_references
from tenantry.stacks.preview.files import Files
from tenantry.stacks.preview.findings.objects import (
    NO_UID,
    about,
    lacks_live_field,
    lacks_tenant,
    title_of,
)
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK, origin_of
from tenantry.stacks.spec.source import Get, read_source


async def _no_cluster(resource: Resource, key: Key) -> None:
    message = f"its source needs the {resource.kind} {key.name}: add that to the files"
    raise NeedsChange("SourceUnavailable", f"{message}, or use --source DIR")


class LocalRenderer(Renderer):
    """For one command. A ConfigMap or a Secret among the files hides the cluster's."""

    def __init__(self, files: Files, from_cluster: Get = _no_cluster) -> None:
        async def get(resource: Resource, key: Key) -> Object | None:
            return files.get(resource, key) or await from_cluster(resource, key)

        self.files = files
        self._cache = tempfile.TemporaryDirectory(prefix="tenantry-sources-")
        self._pinned: dict[tuple[str, str], Pinned] = {}
        super().__init__(get, Sources(Path(self._cache.name)), Engines(shows_values=True))
        self.discreet = Renderer(get, self.sources, Engines())
        """Its errors quote no value."""

    async def pin(self, namespace: str, source: Source) -> Pinned:
        """`namespace` is the configuration's."""
        if (key := (namespace, origin_of(source))) not in self._pinned:
            read = await read_source(self.get, namespace, source)
            self._pinned[key] = await self.sources.pin(*read)
        return self._pinned[key]

    async def aclose(self) -> None:
        with self._cache:
            await self.engines.close()
            await self.discreet.engines.close()


@dataclass
class Rendering:
    outputs: list[tuple[str, Output]] = field(default_factory=list)
    """Each with the title of its instance, and of its step if there are several."""
    notes: list[str] = field(default_factory=list)
    stand_ins: list[Object] = field(default_factory=list)
    """The given objects that have stood for children."""


async def render_files(files: Files, namespace: str, source: Path | None) -> Rendering:
    """One failure fails all, since kubectl may be reading them."""
    kinds = ", ".join(map(str, sorted(files.configurations)))
    if not files.instances:
        cause = f"no instance of {kinds}" if kinds else "no StackConfiguration and no instance"
        raise NeedsChange("NothingToRender", f"the files hold {cause}")
    rendering = Rendering()
    async with aclosing(LocalRenderer(files)) as renderer:
        for given in files.instances:
            if gvk := files.key_for(GVK.of(given)):
                with about(instance := in_namespace(given, namespace)):
                    await _Instance(instance, gvk, renderer, source, rendering).render()
    for given in files.instances:
        if not files.key_for(GVK.of(given)) and given not in rendering.stand_ins:
            hint = f"they name {kinds}" if kinds else "add its file"
            if given["apiVersion"] == CONFIGURATIONS.api_version:
                hint += did_you_mean(given["kind"], [CONFIGURATIONS.kind])
            with about(in_namespace(given, namespace)):
                message = f"no StackConfiguration given names {GVK.of(given)}: {hint}"
                raise NeedsChange("NotConfigured", message)
    return rendering


class _Instance:
    def __init__(
        self, given: Object, gvk: GVK, renderer: LocalRenderer, source: Path | None, into: Rendering
    ) -> None:
        self._renderer, self._source, self._into = renderer, source, into
        self._configuration = renderer.files.configurations[gvk]
        self._steps = self._configuration.plan.behaviors[gvk].steps
        schema = schema_in(renderer.files.crd(gvk), gvk.api_version)
        self._obj = obj = {**admit(given, schema), "apiVersion": gvk.api_version}
        _check_names(obj["metadata"])
        obj["metadata"].setdefault("uid", NO_UID)
        permissions = Permissions.of(self._configuration.spec)
        self._placements = {step.name: permissions.place(obj, step) for step in self._steps}
        self._objects: dict[str, list[Object]] = {}
        """Of each step that has been rendered."""

    async def render(self) -> None:
        for step in self._steps:
            which = f", {step.title}" if len(self._steps) > 1 else ""
            title, children = title_of(self._obj) + which, self._children_of(step)
            if not self._objects.keys() >= set(step.after):
                self._into.notes.append(f"{title} is left out: it waits for one that is.")
                continue
            try:
                output = await self._render(step, children)
            except Problem as problem:
                if step.target and not self._tenant_of(step) and lacks_tenant(problem):
                    self._into.notes.append(
                        f"{title} is left out: it reads its tenant ({problem.message})."
                        " Add that VirtualCluster to the files, with its status."
                    )
                    continue
                if not lacks_live_field(problem, children):
                    message = f"{step.title}: " * bool(which) + problem.message
                    raise NeedsChange(problem.reason, message) from None
                self._into.notes.append(
                    f"{title} is left out: it reads what only a cluster gives its children"
                    f" ({problem.message}). Add such a child to the files, with those fields."
                )
                continue
            self._objects[step.name] = output.objects
            self._into.outputs.append((title, output))

    async def _render(self, step: Step, children: Children | None) -> Output:
        obj, renderer, inventory = self._obj, self._renderer, Inventory("")
        scope = identity.settle(inventory, obj, self._steps, step, self._placements)[0].scope
        notes, home = inventory.notes.of_step(step.name), Key.of(self._configuration.obj).namespace

        async def open_source() -> Path:
            if self._source and not step.source:
                return self._source.resolve()
            source = self._configuration.sources[step.source]
            if chosen := await renderer.choose(step, obj, home, notes):
                return await renderer.open(chosen, home, source.secret_name)
            with about(self._configuration.obj):
                pinned = await renderer.pin(home, source)
            return await renderer.open(
                pinned, home, None if source.config_map else source.secret_name
            )

        lacking: list[str] = []

        async def get(resource: Resource, key: Key) -> Object | None:
            if (found := renderer.files.get(resource, key)) is None:
                lacking.append(f"{resource.kind} {key}")
            return found

        try:
            referenced = await read_references(
                step, template_view(obj), notes, renderer.engines, get
            )
        except Problem as problem:
            if not (lacking and problem.message == f"{lacking[-1]} does not exist"):
                raise
            message = f"valuesFrom needs the {lacking[-1]}: add that to the files"
            raise NeedsChange(problem.reason, message) from None
        for name in lacking:
            if (
                note := f"{name} is not among the files, so valuesFrom does without it."
            ) not in self._into.notes:
                self._into.notes.append(note)
        inputs = await RenderInputs(
            instance=obj,
            step=step,
            namespace=scope.namespace,
            children=children,
            tenant=self._tenant_of(step),
            keeps_names=notes.keeps_names,
            release_name=notes.release_name or "",
        ).with_values(referenced, renderer.engines)
        output = await render_step(inputs, renderer.engines, open_source=open_source, stored={})
        _check_namespaces([*output.objects, *output.hooks], scope)
        return output

    def _tenant_of(self, step: Step) -> VirtualCluster | None:
        key = self._placements[step.name].tenant
        for given in self._renderer.files.others if key else ():
            is_tenant = GVK.of(given).name == f"{VIRTUAL_CLUSTERS.kind}.{VIRTUAL_CLUSTERS.group}"
            if is_tenant and key and Key.of(obj := in_namespace(given, key.namespace)) == key:
                return VirtualCluster.of(obj)
        return None

    def _children_of(self, step: Step) -> Children | None:
        """The earlier steps' manifests, each under any object of its name among the files."""
        found = [
            self._as_child(in_namespace(obj, self._placements[name].scope.namespace))
            for name in step.after
            for obj in self._objects.get(name, ())
        ]

        async def read(kind: str) -> list[Object]:
            return [child for child in found if child["kind"] == kind]

        return Children({child["kind"] for child in found}, read) if step.after else None

    def _as_child(self, manifest: Object) -> Object:
        key, child = Key.of(manifest), normalize(manifest, namespaced=True)
        for given in self._renderer.files.others:
            is_alike = GVK.of(given).name == GVK.of(manifest).name
            if is_alike and Key.of(in_namespace(given, key.namespace)) == key:
                self._into.stand_ins.append(given)
                child = merge(merge(child, given), normalize(given, namespaced=True))
        return child


def _check_names(metadata: Object) -> None:
    for name, form, longest, marks in (
        ("name", DNS_NAME, 253, "- and ."),
        ("namespace", DNS_LABEL, 63, "-"),
    ):
        if len(metadata[name]) > longest or not form.fullmatch(metadata[name]):
            rule = f"at most {longest} lower-case letters and digits, with {marks} between them"
            raise NeedsChange("Invalid", f"metadata.{name} must be {rule}")


def _check_namespaces(objects: list[Object], scope: Scope) -> None:
    """Only a server knows which kinds are cluster-scoped, so those pass."""
    for obj in objects:
        if scope.confined and (obj["metadata"].get("namespace") or "") not in ("", scope.namespace):
            message = f"{title_of(obj)} is outside the namespace {scope.namespace}"
            raise NeedsChange("OutOfScope", f"{message}, which needs allowClusterScope")
