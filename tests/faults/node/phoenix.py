"""The user whose tenant is backed up, restored and put to sleep, and loses or fills its disk."""

import base64
import os
from dataclasses import dataclass

from aiohttp import web

from tenantry.api.wellknown import ACCEPT_DATA_LOSS, DATA_LOST, RESTORE
from tenantry.kube.objects import Key, dig
from tests.faults.convergence import assert_ready
from tests.faults.manifests import SHOP
from tests.faults.node import disks
from tests.faults.node.diversion import STORE
from tests.faults.node.relay import HALF
from tests.faults.node.tenants import APPS, TenantUser, app, names
from tests.faults.node.users import put
from tests.faults.safety import Harm
from tests.support.objects import namespace_named
from tests.support.store import cluster_snapshot
from tests.support.workloads import thing

_LARGE = 900_000
# More than 5 MiB, from which a snapshot is uploaded in parts.
_BALLAST = 6
# One more than the S3 client's own retries, so that the whole upload fails.
_FAILED_TRIES = 3
_SNAPSHOTS_KEPT = 2


@dataclass(frozen=True)
class Snapshot:
    obj: dict
    notes: dict
    apps: frozenset


def _large(name):
    data = {"data": base64.b64encode(os.urandom(_LARGE)).decode()}
    return thing("v1", "ConfigMap", name, APPS, binaryData=data)


def _is_later_part(proxy, request):
    return proxy.side == STORE and request.query.get("partNumber", "1") != "1"


class Phoenix(TenantUser):
    name = "phoenix"
    version_spec = {"storage": {"storageClassName": disks.CLASS}}  # noqa: RUF012

    def __init__(self, run, seed):
        super().__init__(run, seed)
        self.snapshots = {}

    def begin(self):
        self.run.disks.add()
        super().begin()
        self._add_ballast()
        self.take_snapshot()

    def end(self):
        while self.snapshots:
            self._delete_snapshot(next(iter(self.snapshots)))
        super().end()
        self.run.disks.remove_oldest()

    def steps(self):
        apps = (self.add_app, self.delete_app, self.write_note)
        return self.shuffled(*apps, self.take_snapshot, self.restore, self.sleep_and_wake)

    def take_snapshot(self):
        self.write_note()
        name = self.new_name("snapshot")
        self.host.api.create(cluster_snapshot(name, SHOP, self.name))
        self.snapshots[name] = Snapshot(self._stored(name), dict(self.notes), frozenset(self.apps))
        self.did("snapshot taken")
        if len(self.snapshots) > _SNAPSHOTS_KEPT:
            self._delete_snapshot(next(iter(self.snapshots)))

    def restore(self):
        name = self.random.choice(sorted(self.snapshots))
        request = f"{name}@{self.new_name('try')}"

        def is_restored():
            restore = dig(status := self.object()["status"], "restore", default={})
            if restore.get("request") == request and "refusal" in restore:
                raise Harm(f"a restore was refused: {restore['refusal']}")
            assert restore.get("request") == request and "finishedAt" in restore, status["message"]
            return restore

        self.change({"metadata": {"annotations": {RESTORE: request}}})
        if before := self.until(is_restored).get("snapshotBefore"):
            self._stored(before)
            self._delete_snapshot(before)
        self._carry_on(self.snapshots[name])
        self.did("tenant restored")

    def sleep_and_wake(self):
        self.change({"spec": {"sleep": True}})
        self.wait_for("Asleep")
        self.change({"spec": {"sleep": None}})
        self.wait_ready()
        self.check_files()
        self.did("tenant asleep")

    def lose_etcd_volume(self):
        """It has a claim that no snapshot knows. The fault has hit when the operator says so."""
        self.add_app()
        self.run.disks.add()
        self.host.api.delete("pvc", "data-etcd-0", self.tenant.root)
        for name in ["etcd-0", "apiserver-0"][: self.random.randint(1, 2)]:
            self.host("delete", "pod", name, "-n", self.tenant.root, "--now", "--wait=false")
        self.wait_for(DATA_LOST)
        self.run.disks.remove_oldest()
        if self.random.random() < 0.6:
            return self.restore()
        self.change({"metadata": {"annotations": {ACCEPT_DATA_LOSS: "true"}}})
        self._carry_on(Snapshot({}, {}, frozenset()))
        self._add_ballast()
        return self.did("loss of data accepted")

    def fill_disk(self):
        """Until etcd says that there is no space. What it acknowledged meanwhile has to stay."""
        acknowledged, tried = set(), []

        def has_no_space():
            for previous in ("false", "true"):
                flags = ("-n", self.tenant.root, "--tail=200", f"--previous={previous}")
                if "no space left on device" in self.host.attempt("logs", "etcd-0", *flags).stdout:
                    return True
            tried.append(self.new_name("filler"))
            put(self.tenant, _large(tried[-1]))
            acknowledged.add(tried[-1])
            return False

        self.until(lambda: self.run.disks.fill() or True)
        self.until(has_no_space)
        self.run.disks.make_room()
        # With its log, and with the kubelet's back-off.
        self.host("delete", "pod", "etcd-0", "-n", self.tenant.root, "--now")
        self.write_note()
        [found] = self.until(lambda: [self.tenant.api.list("cm", APPS, metadata_only=True)])
        if lost := acknowledged - {*names(found)}:
            raise Harm(f"{self.name} has lost {lost} on its full disk")
        for name in tried:
            self.delete(name, "configmaps")
        self.wait_ready()

    def break_upload(self):
        answer = self.random.choice([HALF, HALF, web.Response(status=503, body=b"injected")])

        def fail(proxy, request):
            return answer if _is_later_part(proxy, request) else None

        self._snapshot_under([self.run.faults.arm("answer", fail) for _ in range(_FAILED_TRIES)])

    def lose_uploads_last_reply(self):
        def is_completion(proxy, request):
            is_post = proxy.side == STORE and request.method == "POST"
            return (is_post and "uploadId" in request.query) or None

        self._snapshot_under([self.run.faults.arm("loses_reply", is_completion)])

    def kill_uploader(self):
        with self.run.replicas.turn(self.until) as processes:

            def kill(proxy, request):
                if not _is_later_part(proxy, request):
                    return None
                processes[request.source].kill()
                return HALF

            self._snapshot_under([self.run.faults.arm("answer", kill)])

    def assert_converged(self):
        super().assert_converged()
        found = self.host.api.list("clustersnapshots", SHOP)
        assert names(found) == sorted(self.snapshots)
        for snapshot in found:
            assert_ready(snapshot)

    def _snapshot_under(self, shots):
        self.take_snapshot()
        assert all(has_hit.is_set() for has_hit in shots), "the upload was not hit"

    def _add_ballast(self):
        self.put(*(_large(f"ballast{number}") for number in range(_BALLAST)))

    def _stored(self, name):
        def is_stored():
            assert_ready(obj := self.host.get("clustersnapshot", name, SHOP))
            return obj

        self.run.store.check_whole(obj := self.until(is_stored))
        return obj

    def _delete_snapshot(self, name):
        self.snapshots.pop(name, None)
        self.until(lambda: not self.host.api.delete("clustersnapshot", name, SHOP))

    def _carry_on(self, snapshot):
        """The tenant is as it was then. The user brings it up to date, and has every file."""
        self.wait_ready()
        self.put(namespace_named(APPS))
        self.notes = dict(snapshot.notes)
        self.check_notes()
        [claims] = self.until(lambda: [self.tenant.api.list("pvc", APPS)])
        if (found := {Key.of(claim).name for claim in claims}) != snapshot.apps:
            raise Harm(f"{self.name} has the claims {found}, not {set(snapshot.apps)}")
        for name in sorted(snapshot.apps - self.apps.keys()):
            self.delete(name, "pods", "services", "pvc")
        for name in sorted(self.apps.keys() - snapshot.apps):
            self.put(*app(name))
            self.did("kept claim taken back")
        self.check_files()
