"""Stores the snapshot that a ClusterSnapshot asks for, once, and deletes it with that object."""

from tenantry.kube.client import Selection
from tenantry.kube.durations import now, timestamp
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, encode_data, is_deleting, secret_data
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.manager.workers import reporting
from tenantry.tenants.credentials import SEPARATE_AUTHORITIES, irreplaceable
from tenantry.tenants.names import ASLEEP, SNAPSHOTS, VIRTUAL_CLUSTERS
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.snapshots import genuine
from tenantry.tenants.snapshots.etcd import database_of
from tenantry.tenants.snapshots.store import SnapshotStore, Stored
from tenantry.tenants.status import has_run, is_short_form

FINALIZER = "tenantry.dev/stored"
_RECHECK_SECONDS = 5


class ReconcileSnapshot:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._client = context.client
        self._store = context.shared(SnapshotStore)
        self._provisioner = context.shared(ChosenProvisioner)

    async def reconcile(self, key: Key) -> None:
        if (snapshot := await self._context.subject(SNAPSHOTS, key)) is None:
            return
        async with reporting(snapshot.report):
            if is_deleting(snapshot.obj):
                await self._delete(snapshot)
            elif "sha256" not in snapshot.status:
                await self._store_once(snapshot)

    async def _store_once(self, snapshot: Subject) -> None:
        location, name = (
            self._store.location(snapshot.key),
            snapshot.obj["spec"]["virtualClusterName"],
        )
        # It is there after a crash, and on another host that was given the store.
        stored = await self._store.verify(snapshot.key)
        if stored and stored.manifest["tenant"] != name:
            raise NeedsChange("NameTaken", f"{location} exists, and is of another tenant")
        if stored is None:
            tenant = await self._tenant(Key(snapshot.key.namespace, name))
            await snapshot.add_finalizer(FINALIZER)
            stored = await self._take(snapshot.key, tenant)
        await snapshot.add_finalizer(FINALIZER)
        await snapshot.report(
            ("Stored", f"stored at {location}"),
            sha256=stored.sha256,
            size=stored.size,
            takenAt=stored.manifest["takenAt"],
            kubernetesVersion=stored.manifest["kubernetesVersion"],
        )

    async def _tenant(self, key: Key) -> Object:
        tenant = await self._client.get(VIRTUAL_CLUSTERS, key)
        if tenant is None or not has_run(tenant):
            state = "has not run yet" if tenant else "does not exist"
            raise NotYet("NoTenant", f"VirtualCluster {key} {state}", retry_in=_RECHECK_SECONDS)
        if not is_short_form(tenant):
            raise NeedsChange("NotSupported", f"{key} is not built from a kubernetesVersion")
        if dig(tenant, "status", "sleep"):
            raise NotYet(ASLEEP, f"VirtualCluster {key} is asleep", retry_in=_RECHECK_SECONDS)
        genuine.data_id_of(tenant)
        return tenant

    async def _take(self, key: Key, tenant: Object) -> Stored:
        status = tenant["status"]
        listed = await self._client.list(Selection(SECRETS, status["clusterNamespace"]))
        secrets = {Key.of(secret).name: secret_data(secret) for secret in listed}
        if lost := set(irreplaceable(SEPARATE_AUTHORITIES)) - secrets.keys():
            message = f"Secret {status['clusterNamespace']}/{min(lost)} is missing"
            raise NeedsChange("KeyLost", message, retry_in=_RECHECK_SECONDS)
        manifest = {
            "tenant": Key.of(tenant).name,
            "takenAt": timestamp(now()),
            "kubernetesVersion": status["kubernetesVersion"],
            "serviceCidr": status["serviceCidr"],
            "keys": {
                name: encode_data(secrets[name]) for name in irreplaceable(SEPARATE_AUTHORITIES)
            },
        }
        url = await self._provisioner.care.etcd_url(status["clusterNamespace"])
        return await self._store.write(
            key, manifest, genuine.only_of(tenant, database_of(url, secrets))
        )

    async def _delete(self, snapshot: Subject) -> None:
        if FINALIZER in snapshot.finalizers:
            await self._store.delete(snapshot.key)
            await snapshot.remove_finalizers(FINALIZER)
