"""The operator's render on the user's machine, with the files given in place of a cluster."""

import tempfile
from contextlib import aclosing
from pathlib import Path

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.apply.resolve import Scope
from tenantry.kube.objects import DNS_LABEL, DNS_NAME, Key, Object, Resource, in_namespace
from tenantry.kube.problems import NeedsChange, did_you_mean
from tenantry.kube.schema import admit, schema_in
from tenantry.render.engines.registry import Engines
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.delivery.output import Output, Renderer, RenderInputs, render_step
from tenantry.stacks.preview.files import Configuration, Files, about, title_of
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK
from tenantry.stacks.spec.source import Get, read_source

# For an object that no server has seen yet.
NO_UID = "00000000-0000-0000-0000-000000000000"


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
        self._pinned: dict[Key, Pinned] = {}
        super().__init__(get, Sources(Path(self._cache.name)), Engines(shows_values=True))

    async def pin(self, configuration: Configuration) -> Pinned:
        if (key := Key.of(configuration.obj)) not in self._pinned:
            with about(configuration.obj):
                read = await read_source(self.get, key.namespace, configuration.source)
                self._pinned[key] = await self.sources.pin(*read)
        return self._pinned[key]

    async def open_for(self, configuration: Configuration, pinned: Pinned) -> Path:
        secret_name = None if configuration.source.config_map else configuration.source.secret_name
        return await self.open(pinned, Key.of(configuration.obj).namespace, secret_name)

    async def aclose(self) -> None:
        with self._cache:
            await self.engines.close()


async def render_files(
    files: Files, namespace: str, source: Path | None
) -> list[tuple[Object, Output]]:
    """Each instance with its output. One failure fails all, since kubectl may be reading them."""
    kinds = ", ".join(map(str, sorted(files.configurations)))
    if not files.instances:
        cause = f"no instance of {kinds}" if kinds else "no StackConfiguration and no instance"
        raise NeedsChange("NothingToRender", f"the files hold {cause}")
    rendered = []
    async with aclosing(LocalRenderer(files)) as renderer:
        for instance in files.instances:
            with about(instance := in_namespace(instance, namespace)):
                if GVK.of(instance) not in files.configurations:
                    hint = f"they name {kinds}" if kinds else "add its file"
                    if instance["apiVersion"] == CONFIGURATIONS.api_version:
                        hint += did_you_mean(instance["kind"], [CONFIGURATIONS.kind])
                    message = f"no StackConfiguration given names {GVK.of(instance)}: {hint}"
                    raise NeedsChange("NotConfigured", message)
                rendered.append((instance, await _render(instance, renderer, source)))
    return rendered


async def _render(instance: Object, renderer: LocalRenderer, source: Path | None) -> Output:
    gvk = GVK.of(instance)
    configuration = renderer.files.configurations[gvk]
    behavior = configuration.plan.behaviors[gvk]
    instance = admit(instance, schema_in(renderer.files.crd(gvk), gvk.api_version))
    _check_names(instance["metadata"])
    instance["metadata"].setdefault("uid", NO_UID)
    scope = Permissions.of(configuration.spec).place(instance, behavior.steps[0]).scope

    async def open_source() -> Path:
        if source:
            return source.resolve()
        return await renderer.open_for(configuration, await renderer.pin(configuration))

    inputs = RenderInputs(
        instance=instance,
        step=behavior.steps[0],
        namespace=scope.namespace,
        keeps_names=behavior.steps[0].keeps_names,
    )
    output = await render_step(inputs, renderer.engines, open_source=open_source, stored={})
    _check_namespaces([*output.objects, *output.hooks], scope)
    return output


def _check_names(metadata: Object) -> None:
    for field, form, longest, marks in (
        ("name", DNS_NAME, 253, "- and ."),
        ("namespace", DNS_LABEL, 63, "-"),
    ):
        if len(metadata[field]) > longest or not form.fullmatch(metadata[field]):
            rule = f"at most {longest} lower-case letters and digits, with {marks} between them"
            raise NeedsChange("Invalid", f"metadata.{field} must be {rule}")


def _check_namespaces(objects: list[Object], scope: Scope) -> None:
    """Only a server knows which kinds are cluster-scoped, so those pass."""
    for obj in objects:
        if scope.confined and (obj["metadata"].get("namespace") or "") not in ("", scope.namespace):
            message = f"{title_of(obj)} is outside the namespace {scope.namespace}"
            raise NeedsChange("OutOfScope", f"{message}, which needs allowClusterScope")
