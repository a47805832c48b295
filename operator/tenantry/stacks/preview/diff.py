"""What applying some files would change, for a user who may read the operator's records."""

from collections.abc import AsyncIterator
from dataclasses import replace

from tenantry.api.stackconfiguration import CONFIGURATIONS, Source
from tenantry.apply.diff import preview_apply
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.resolve import resolve
from tenantry.clusters.direct import DirectCluster
from tenantry.kube.kinds import CONFIG_MAPS, SERVICE_ACCOUNTS
from tenantry.kube.objects import Key, Object, dig, in_namespace, is_deleting
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.kube.rest.client import Selection
from tenantry.kube.schema import admit, schema_in
from tenantry.stacks.configuration.crds import next_crd
from tenantry.stacks.configuration.schema_check import SchemaCheck
from tenantry.stacks.preview.asking import may
from tenantry.stacks.preview.dry_run.places import open_slots
from tenantry.stacks.preview.dry_run.steps import DryRun
from tenantry.stacks.preview.findings.objects import NO_UID, about, title_of
from tenantry.stacks.preview.findings.results import Preview
from tenantry.stacks.preview.findings.serving import Serving, owner_of
from tenantry.stacks.preview.kubectl_apply import as_applied
from tenantry.stacks.preview.render import LocalRenderer
from tenantry.stacks.records.adoption import FROM_ANOTHER_CONFIGURATION
from tenantry.stacks.records.instances import Records
from tenantry.stacks.records.revisions import PinnedSource, Revision
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK, origin_of


class Previewer:
    def __init__(self, host: DirectCluster, home: str, renderer: LocalRenderer) -> None:
        """`home` is the operator's namespace."""
        self._host = host
        self._records = Records(host.client, home)
        self._renderer = renderer
        self._files = renderer.files
        self._given = {
            gvk: replace(given, obj=in_namespace(given.obj, home))
            for gvk, given in self._files.configurations.items()
        }
        self._serving: dict[str, Serving | None] = {}

    async def previews(self, namespace: str) -> AsyncIterator[Preview | Problem]:
        """An instance that fails does not hide what would become of the others."""
        for gvk in self._given:
            try:
                yield await self._of_kind(gvk)
            except Problem as problem:
                if problem.reason != "SchemaInvalidatesInstances":
                    raise
                yield problem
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
        found = {(GVK.of(obj).name, Key.of(obj)): (obj, True) for obj in given}
        for gvk in self._given:
            for resource in self._host.discovery.versions(gvk.group, gvk.kind)[:1]:
                for live in await self._host.client.list(Selection(resource)):
                    if not is_deleting(live):
                        live["apiVersion"] = gvk.api_version
                        found.setdefault((gvk.name, Key.of(live)), (live, False))
        return [found[name] for name in sorted(found)]

    async def _of_kind(self, gvk: GVK) -> Preview:
        """The CRD of a kind whose configuration is given."""
        host, given = self._host, self._given[gvk]
        key, live = Key.of(given.obj), await owner_of(host.client, gvk)
        preview = Preview(title_of(self._files.configurations[gvk].obj))
        with about(given.obj):
            await self._given_revision(gvk)
            if live and Key.of(live) != key:
                raise NeedsChange("KindTaken", f"{gvk.name} is owned by {title_of(live)}")
            if schema := given.plan.schemas.get(gvk):
                owner = Owner.of(live) if live else Owner(CONFIGURATIONS.kind, key, NO_UID)
                inventory = await self._records.inventory(owner) or Inventory(host.name)
                crd = await next_crd(host.target, gvk, schema, inventory, SchemaCheck(host.client))
                wanted, adoption = await resolve([crd], host.discovery), FROM_ANOTHER_CONFIGURATION
                found = await preview_apply(host.client, wanted, {}, owner, adoption)
                preview.differences = [(host.name, difference) for difference in found]
        return preview

    async def _of_instance(self, instance: Object, *, is_given: bool) -> Preview:
        gvk = GVK.of(instance)
        if gvk.name not in self._serving:
            self._serving[gvk.name] = await Serving.find(self._records, gvk)
        serving = self._serving[gvk.name]
        if key := self._files.key_for(gvk):
            spec, home = self._given[key].spec, Key.of(self._given[key].obj).namespace
        elif serving and not any(other.name == gvk.name for other in self._given):
            serving.check_version(gvk)
            key, spec, home = serving.gvk, serving.spec, serving.configuration.namespace
        else:
            message = f"no StackConfiguration, in the files or in the cluster, serves {gvk}"
            raise NeedsChange("NotConfigured", message)
        live = await self._live(instance) if is_given else instance
        if is_given:
            instance = await as_applied(instance, live, self._host, self._files.crd(key))
        elif crd := self._files.crd(key):
            instance = admit(live, schema_in(crd, gvk.api_version), strict=False)
        instance = {**instance, "apiVersion": key.api_version}
        instance["metadata"]["uid"] = dig(live, "metadata", "uid", default=NO_UID)
        slots = await open_slots(self._host, self._records, instance)
        applied = slots[0].notes.revision
        if key in self._given:
            revision = await self._given_revision(key)
        else:
            assert serving
            revision = await self._revision(serving, applied)
        # Only an account that has its roles already can be acted as. Otherwise the user stands in.
        is_bound = applied and serving and spec.account and spec.account == serving.spec.account
        operators = self._records.namespace
        is_account = is_bound and await may(
            self._host.client, "impersonate", SERVICE_ACCOUNTS, operators
        )
        return await DryRun(
            host=self._host,
            records=self._records,
            instance=instance,
            live=live,
            slots=slots,
            revision=revision,
            applied=serving.revisions.get(applied or "") if serving else None,
            permissions=Permissions.of(spec, operators if is_account else ""),
            secrets_in=home,
            renderer=self._renderer.discreet,
            frank=self._renderer,
        ).run()

    async def _live(self, given: Object) -> Object:
        """Also where its version is one that the given configuration has yet to bring."""
        gvk = GVK.of(given)
        served = self._host.discovery.versions(gvk.group, gvk.kind)
        for resource in sorted(served, key=lambda r: r.api_version != gvk.api_version)[:1]:
            if live := await self._host.client.get(resource, Key.of(given)):
                return {**live, "apiVersion": gvk.api_version}
        return {}

    async def _given_revision(self, gvk: GVK) -> Revision:
        given = self._given[gvk]
        behavior, home = given.plan.behaviors[gvk], Key.of(given.obj).namespace
        used = {"", *(step.source for step in behavior.steps)}
        return Revision(
            behavior, {name: await self._pin(home, given.sources[name]) for name in used}
        )

    async def _pin(self, home: str, source: Source) -> PinnedSource:
        secret_name = None if source.config_map else source.secret_name
        return PinnedSource(await self._renderer.pin(home, source), secret_name, origin_of(source))

    async def _revision(self, serving: Serving, applied: str | None) -> Revision:
        """With the templates of those of its ConfigMaps that are given."""
        home, (first, *others) = serving.configuration.namespace, serving.spec.behaviors.sources
        edited = {
            name: await self._pin(home, source)
            for name, source in {"": first, **{origin_of(s): s for s in others}}.items()
            if name in serving.goal.sources
            and source.config_map
            and self._files.get(CONFIG_MAPS, Key(home, source.config_map.name))
        }
        if edited:
            return replace(serving.goal, sources=serving.goal.sources | edited)
        return serving.next_revision(applied)
