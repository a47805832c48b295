"""The operator's next pass over an instance, as far as it can be known without making it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from tenantry.api.stackconfiguration import CONFIGURATIONS, StackConfiguration
from tenantry.apply.diff import Difference, preview_apply, preview_prune
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.resolve import resolve
from tenantry.clusters.direct import DirectCluster
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, Object, dig, in_namespace, is_deleting, only
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.kube.rest.client import Selection
from tenantry.kube.schema import admit, schema_in
from tenantry.render.request import Lookup
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.hooks import hooks_for
from tenantry.stacks.delivery.output import render_step
from tenantry.stacks.preview.files import Configuration, about, title_of
from tenantry.stacks.preview.kubectl_apply import as_applied
from tenantry.stacks.preview.render import NO_UID, LocalRenderer
from tenantry.stacks.records import lock
from tenantry.stacks.records.adoption import FROM_ANOTHER_CONFIGURATION, Takeover
from tenantry.stacks.records.instances import OUTPUT, Records
from tenantry.stacks.records.revisions import PinnedSource, Revision, Revisions
from tenantry.stacks.spec.crd import crd_for
from tenantry.stacks.spec.names import CHILDREN, SUSPEND, asks_to
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK, served_kinds


@dataclass
class Preview:
    owner: Object
    differences: list[tuple[str, Difference]] = field(default_factory=list)
    """Each with the name of its cluster."""
    hooks: list[tuple[str, Object]] = field(default_factory=list)
    """Each with its event."""

    def add(self, cluster: DirectCluster, differences: list[Difference]) -> None:
        self.differences += [(cluster.name, difference) for difference in differences]


class Previewer:
    def __init__(
        self, host: DirectCluster, home: str, renderer: LocalRenderer, warn: Callable[[str], None]
    ) -> None:
        """`home` is the operator's namespace."""
        self._host = host
        self._records = Records(host.client, home)
        self._renderer = renderer
        self._files = renderer.files
        self._warn = warn
        self._given = {
            gvk: replace(given, obj=in_namespace(given.obj, home))
            for gvk, given in self._files.configurations.items()
        }

    async def previews(self, namespace: str) -> AsyncIterator[Preview | Problem]:
        """An instance that fails does not hide what would become of the others."""
        host = self._host
        if not self._files.instances and not self._given:
            message = "the files hold no StackConfiguration and no instance"
            raise NeedsChange("NothingToDiff", message)
        if not await host.discovery.resolve(CONFIGURATIONS.api_version, CONFIGURATIONS.kind):
            message = f"Tenantry is not installed in the cluster at {host.client.connection.server}"
            raise NeedsChange("NotInstalled", message)
        for gvk in self._given:
            yield await self._of_kind(gvk)
        for instance, is_given in await self._instances(namespace):
            try:
                with about(instance):
                    preview = await self._of_instance(instance, is_given=is_given)
                yield preview
            except Problem as problem:
                yield problem

    async def _instances(self, namespace: str) -> list[tuple[Object, bool]]:
        """Those that are given, and all others of a configuration that is: it changes them too."""
        given = [in_namespace(instance, namespace) for instance in self._files.instances]
        found = {(GVK.of(obj), Key.of(obj)): (obj, True) for obj in given}
        for gvk in self._given:
            for resource in self._host.discovery.versions(gvk.group, gvk.kind)[:1]:
                for live in await self._host.client.list(Selection(resource)):
                    if not is_deleting(live):
                        live["apiVersion"] = gvk.api_version
                        found.setdefault((gvk, Key.of(live)), (live, False))
        return [found[name] for name in sorted(found)]

    async def _of_kind(self, gvk: GVK) -> Preview:
        """The CRD of a kind whose configuration is given."""
        host, given, live = self._host, self._given[gvk], await self._live_owner(gvk)
        key, preview = Key.of(given.obj), Preview(self._files.configurations[gvk].obj)
        await self._renderer.pin(given)
        with about(given.obj):
            if live and Key.of(live) != key:
                raise NeedsChange("KindTaken", f"{gvk.name} is owned by {title_of(live)}")
            if gvk in given.plan.schemas:
                wanted = await resolve([crd_for(gvk, given.plan.schemas[gvk])], host.discovery)
                owner = Owner.of(live) if live else Owner(CONFIGURATIONS.kind, key, NO_UID)
                adoption = FROM_ANOTHER_CONFIGURATION
                preview.add(host, await preview_apply(host.client, wanted, {}, owner, adoption))
        return preview

    async def _of_instance(self, instance: Object, *, is_given: bool) -> Preview:
        host, gvk = self._host, GVK.of(instance)
        configuration = self._given.get(gvk) or await self._serving(gvk)
        served = host.discovery.versions(gvk.group, gvk.kind)
        live, preview = instance, Preview(instance)
        if is_given:
            live = (await host.client.get(served[0], Key.of(instance)) if served else None) or {}
            instance = await as_applied(instance, live, host, self._files.crd(gvk))
        elif crd := self._files.crd(gvk):
            instance = admit(live, schema_in(crd, gvk.api_version), strict=False)
        instance["metadata"]["uid"] = dig(live, "metadata", "uid", default=NO_UID)
        owner = Owner(gvk.name, Key.of(instance), instance["metadata"]["uid"])
        inventory = await self._records.inventory(owner)
        if inventory is None and live and is_true(live, READY):
            raise self._not_there("its inventory")
        if asks_to(SUSPEND, instance):
            self._warn(f"{title_of(instance)} is suspended: it changes only once it is resumed.")
        await self._dry_run(preview, instance, owner, inventory or Inventory("host"), configuration)
        return preview

    async def _dry_run(
        self,
        preview: Preview,
        instance: Object,
        owner: Owner,
        inventory: Inventory,
        configuration: Configuration,
    ) -> None:
        revision = await self._revision(configuration, GVK.of(instance), inventory)
        placement = Permissions.of(configuration.spec).place(instance, revision.behavior.steps[0])
        if tenant := placement.tenant:
            cluster = await self._host.tenant(tenant)
            lookup = Lookup(kubeconfig=cluster.kubeconfig)
            destination = Destination(cluster.target, placement.scope, lookup)
        else:
            cluster, destination = self._host, Destination.on_host(self._host.target, placement)
        client = destination.target.applying_client
        if (old := await self._host.holding(inventory)) is not cluster:
            if old:
                preview.add(old, await preview_prune(old.client, inventory.having(CHILDREN), owner))
            inventory = Inventory(cluster.name)
        step, source = revision.behavior.steps[0], revision.sources[""].source
        inputs = destination.inputs_for(instance, step, source.digest, inventory)
        stored = await self._records.record(owner, OUTPUT).load() if inputs.release else None
        output = await render_step(
            inputs,
            self._renderer.engines,
            open_source=partial(self._renderer.open_for, configuration, source),
            stored=only(dig(stored, "charts", default={}), *inventory.notes.charts),
        )
        objects = [*filter(destination.lacks, output.crds), *output.objects]
        wanted = await resolve(objects, cluster.discovery, destination.scope)
        adoption = Takeover(
            records=self._records,
            owner=owner,
            instance=instance,
            has_consent=configuration.spec.allow_adoption,
            is_in_tenant=bool(tenant),
            release=Key(inputs.namespace, inputs.release_name) if step.charts else None,
        ).adoption
        differences = await preview_apply(
            client, wanted, inventory.entries, owner, adoption, discovery=cluster.discovery
        )
        doomed = [entry for entry in inventory.having(CHILDREN) if entry.ref not in wanted]
        preview.add(cluster, differences + await preview_prune(client, doomed, owner))
        if (inventory.notes.release or "") != inputs.release:
            events = (f"pre-{inputs.action}", f"post-{inputs.action}")
            preview.hooks = [(e, hook) for e in events for hook in hooks_for(e, output.hooks)]

    async def _serving(self, gvk: GVK) -> Configuration:
        if (live := await self._live_owner(gvk)) is None or not _goal(live, gvk):
            message = f"no StackConfiguration, in the files or in the cluster, serves {gvk}"
            raise NeedsChange("NotConfigured", message)
        return Configuration(live, StackConfiguration.of(live).spec)

    async def _live_owner(self, gvk: GVK) -> Object | None:
        client = self._host.client
        owner = (await lock.owners(client)).get(gvk.name)
        return await client.get(CONFIGURATIONS, Key(*owner.split("/"))) if owner else None

    async def _revision(
        self, configuration: Configuration, gvk: GVK, inventory: Inventory
    ) -> Revision:
        if gvk in self._given:
            pinned = await self._renderer.pin(configuration)
            return Revision(configuration.plan.behaviors[gvk], {"": PinnedSource(pinned, None, "")})
        # What the operator serves, which may be older than what the source's name means by now.
        owner, config_map = Owner.of(configuration.obj), configuration.source.config_map
        revisions = Revisions(self._host.client, self._records.namespace, owner)
        await revisions.load()
        if (revision := revisions.by_id.get(_goal(configuration.obj, gvk))) is None:
            raise self._not_there(f"the revision of {title_of(configuration.obj)}")
        if config_map and self._files.get(CONFIG_MAPS, Key(owner.key.namespace, config_map.name)):
            return replace(
                revision,
                sources={"": PinnedSource(await self._renderer.pin(configuration), None, "")},
            )
        if configuration.spec.rollout:
            return revisions.by_id.get(inventory.notes.revision or "", revision)
        return revision

    def _not_there(self, what: str) -> NeedsChange:
        message = f"{what} is not in the namespace {self._records.namespace}"
        return NeedsChange("NoRecord", f"{message}: set --operator-namespace")


def _goal(configuration: Object, gvk: GVK) -> str:
    return served_kinds(StackConfiguration.of(configuration).status).get(gvk, "")
