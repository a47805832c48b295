"""Shows in each tenant the StorageClasses that the host's administrators have made public."""

from collections.abc import Iterable

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.apply.objects import refusals
from tenantry.apply.target import ONLY_IF_ABSENT
from tenantry.kube.kinds import STORAGE_CLASSES
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import FIELD_MANAGER, Selection
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.storage.translate import DEFAULT_CLASS, is_default, is_public
from tenantry.syncer.tenant.admission import NOT_OURS, Hook, Review
from tenantry.syncer.tenant.config import SyncConfig
from tenantry.syncer.tenant.tenant import Host, Tenant


class StorageClasses(SyncedKind):
    resource = STORAGE_CLASSES
    host_verbs = ("list", "watch")
    validates = Hook(("CREATE",), NOT_OURS)

    async def validate(self, tenant: Tenant, review: Review) -> None:
        review.warnings.append("claims get volumes only from the classes that the host publishes")

    def watch_host(self, host: Host) -> None:
        host.watch(Selection(STORAGE_CLASSES), lambda t, key, *_: t.enqueue(STORAGE_CLASSES, key))

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return tenant.host.objects(STORAGE_CLASSES)

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        if present and not dig(present, "metadata", "labels", SYNCED_LABEL):
            return  # The tenant's own.
        hosts = tenant.host.objects(STORAGE_CLASSES).get(key)
        if hosts and is_public(hosts):
            wanted = _tenant_class(hosts, tenant.config)
            if present and _tenant_class(present, tenant.config) == wanted:
                return
            read = only(present["metadata"], "resourceVersion") if present else ONLY_IF_ABSENT
            wanted["metadata"] |= read
            try:
                await tenant.client.apply(STORAGE_CLASSES, wanted)
                return
            except ApiError as error:
                if not refusals.is_about_immutable_field(error):
                    raise
        # A class that a user has made from one of ours has our label too.
        managed = dig(present, "metadata", "managedFields", default=[])
        if present and any(entry["manager"] == FIELD_MANAGER for entry in managed):
            await tenant.client.delete_object(STORAGE_CLASSES, present)


def _tenant_class(storage_class: Object, config: SyncConfig) -> Object:
    """Without its parameters, which can name the host's Secrets."""
    metadata = {
        "labels": {SYNCED_LABEL: config.root},
        "annotations": {DEFAULT_CLASS: str(is_default(storage_class)).lower()},
    }
    shown = ("provisioner", "reclaimPolicy", "volumeBindingMode", "allowVolumeExpansion")
    key = Key.of(storage_class)
    return STORAGE_CLASSES.new(key, metadata=metadata, **only(storage_class, *shown))
