"""One file for each synced kind, and the interface behind which the engine sees them all.

To add a kind, put a file here with a subclass of `CopiedKind`, and run `make generate` for its RBAC
rule. `ingresses.py` is a short example. There is no list to edit: `discover` finds it.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any, ClassVar

from tenantry.kube.objects import Key, Object, Resource, only
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import Copy, Reference
from tenantry.syncer.tenant.dependencies import ensure_namespace, ensure_references
from tenantry.syncer.tenant.edits import editors_of
from tenantry.syncer.tenant.identity import check_identity
from tenantry.syncer.tenant.quota import ONE, Usage, with_names
from tenantry.syncer.tenant.tenant import Host, Tenant


class SyncedKind:
    """Something that the syncer keeps right in each tenant. One instance serves them all."""

    resource: Resource
    host_verbs: ClassVar[tuple[str, ...]] = ()
    """What it does with `resource` on the host. The chart's RBAC rules are made from this."""
    selector: ClassVar[Object | None] = {}
    """The `labels` and `fields` of the watch in each tenant. With None there is no watch."""
    is_on_demand: ClassVar[bool] = False
    """Whether an object matters only while a copy `needs` it. Such a kind is never cached."""
    follows: ClassVar[Resource | None] = None
    """The kind of whose copies `copy_changed` hears."""
    mutates: ClassVar[Hook | None] = None
    """The requests in a tenant that go to `mutate`."""
    validates: ClassVar[Hook | None] = None
    """Those that go to `validate`."""
    is_optional: ClassVar[bool] = False
    """Whether the rest of a tenant is synced while this kind cannot be watched."""

    def serves(self, config: SyncConfig) -> bool:
        return True

    async def mutate(self, tenant: Tenant, review: Review) -> None:
        """Changes an object before the tenant stores it."""

    async def validate(self, tenant: Tenant, review: Review) -> None:
        """Warns of an object in the reply to its request, or raises `Refused`.

        A request is let through while no operator answers, so the pass must refuse it too.
        """

    async def reconcile(self, tenant: Tenant, key: Key, obj: Object | None, /) -> None:
        """`obj` was just read from the tenant. `Refused` becomes a warning event on it."""

    async def run_pass(self, tenant: Tenant, key: Key) -> None:
        async with tenant.lock(self.resource, key):
            obj = await tenant.read(self.resource, key)
            try:
                await check_identity(tenant, self.resource, key, obj)
                await self.reconcile(tenant, key, obj)
            except Refused as refusal:
                if obj:
                    await tenant.warn(self.resource, obj, refusal.reason, refusal.message)
                raise

    def watch_host(self, host: Host) -> None:
        """Start what it watches there besides copies. Called once, before the first tenant."""

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        """What gets a pass at the start and at each resync, even if the tenant lacks it."""
        return ()

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        """Also called with no `old` for every copy, at the start and at each resync."""

    def usage_changed(self, tenant: Tenant) -> None:
        """Of any kind's copies."""

    async def too_large(self, tenant: Tenant, key: Key) -> None:
        """The object cannot be read any more, so its copy will not follow it."""


class CopiedKind(SyncedKind):
    """A namespaced kind that is copied to the host. The first four methods describe a usual one."""

    host_verbs = ("get", "list", "watch", "create", "patch", "delete")
    spec_fields: ClassVar[tuple[str, ...]] = ()
    """Those that go down as they are. No field reaches the host until somebody has judged it."""
    status_fields: ClassVar[tuple[str, ...]] = ()
    """Those that come up as they are."""
    exclusive: ClassVar[tuple[str, ...]] = ()
    """Paths under which nobody on the host may add anything. Any field of ours is put back."""
    validates: ClassVar[Hook | None] = Hook()
    is_passed_up: ClassVar[bool] = True
    """If not, its events stay on the host, and little but our own marks is cached of a copy."""
    default_limit: ClassVar[int | None] = 100
    """How many a tenant may have, unless the quota in `api/workloads.py` names the kind."""

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        """The copy for a tenant's object. Raises `Refused` if the host must not have one."""
        return config.copy_of(self.resource, obj, spec=only(obj.get("spec", {}), *self.spec_fields))

    def status_up(self, obj: Object, copy: Object) -> Object:
        """A merge patch of the status of the tenant's object. Empty if nothing differs."""
        old, new = (only(side.get("status", {}), *self.status_fields) for side in (obj, copy))
        return merge_patch(old, new)

    def needs(self, obj: Object) -> Iterable[tuple[Resource, str | None]]:
        """The ConfigMaps and Secrets that an object or its copy names. See `data_name`."""
        return ()

    def usage(self, copy: Object) -> Usage:
        """What it counts against, under the names that a ResourceQuota has."""
        return {self.resource.plural: ONE}

    async def validate(self, tenant: Tenant, review: Review) -> None:
        self.check_fits(tenant, self.to_host(review.obj, tenant.config))

    def check_fits(self, tenant: Tenant, manifest: Object) -> None:
        """The ResourceQuota of a namespace hears only after a while what the others use."""
        wanted = self.as_copy(manifest)
        tenant.copies.tracker.check((self.resource, wanted.key), wanted.usage, tenant.quota)

    async def reconcile(self, tenant: Tenant, key: Key, obj: Object | None, /) -> None:
        """A kind with a life of its own, such as a pod or a claim, replaces this whole."""
        copy = await tenant.remove_stale(self.resource, key, obj)
        if obj is None:
            return
        manifest = self.to_host(obj, tenant.config)
        with tenant.copies.referring(self.references(manifest)):
            await ensure_namespace(tenant, key.namespace)
            await ensure_references(tenant, self.references(obj))
            written = (await self.write(tenant, obj, manifest, copy)).obj
        await tenant.pass_up(self.resource, obj, written, self.status_up(obj, written))

    async def write(self, tenant: Tenant, obj: Object, manifest: Object, copy: Copy | None) -> Copy:
        return await tenant.put(self.resource, manifest)

    def host_key(self, key: Key, config: SyncConfig) -> Key:
        return config.host_key(key)

    def source_of(self, copy: Copy) -> tuple[Resource, Key]:
        """What gets a pass when a copy changes."""
        return self.resource, copy.source

    def references(self, obj: Object) -> tuple[Reference, ...]:
        namespace, names = Key.of(obj).namespace, dict.fromkeys(self.needs(obj))
        return tuple((kind, Key(namespace, name)) for kind, name in names if name)

    def as_copy(self, live: Object, **more: Any) -> Copy:
        references = self.references(live)
        usage = with_names(self.usage(live), (named.name for _, named in references))
        more |= {"usage": usage, "references": references, "is_passed_up": self.is_passed_up}
        more |= {"version": live["metadata"].get("resourceVersion", "")}
        return Copy.of(
            self.resource, live, is_edited=bool(editors_of(live, self.exclusive)), **more
        )


def discover() -> dict[Resource, SyncedKind]:
    """Every class with a `resource` in this folder. Namespaces come before what lives in them."""
    found = [
        value
        for file in pkgutil.iter_modules(__path__, f"{__name__}.")
        for value in vars(importlib.import_module(file.name)).values()
        if getattr(value, "__module__", None) == file.name and hasattr(value, "resource")
        if isinstance(value, type) and issubclass(value, SyncedKind)
    ]
    return {kind.resource: kind() for kind in sorted(found, key=lambda k: k.resource.namespaced)}


def merge_patch(old: Object, new: Object) -> Object:
    changed = ((name, old.get(name), new.get(name)) for name in old | new)
    return {
        name: merge_patch(was, now) if isinstance(was, dict) and isinstance(now, dict) else now
        for name, was, now in changed
        if was != now
    }
