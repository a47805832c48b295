"""The run on the dev node, whose replicas are the chart's and whose tenants are `native`.

All of it happens in the node's network, so no request has to enter that first.
"""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from random import Random

from tenantry.api.snapshots import SNAPSHOTS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.programs import packages
from tests.faults import convergence, manifests
from tests.faults.manifests import HOME, SHOP, STACKS
from tests.faults.node import disks, store
from tests.faults.node.blogs import BLOGS, Blogger
from tests.faults.node.convergence import assert_converged
from tests.faults.node.diversion import Diversion
from tests.faults.node.faults import REPLICAS, NodeFaults
from tests.faults.node.files import Files
from tests.faults.node.phoenix import Phoenix
from tests.faults.node.replicas import NodeReplicas
from tests.faults.node.tenants import Edge, Keeper, TenantUser, Visitor, names
from tests.faults.node.users import Crowd
from tests.faults.run import Run
from tests.faults.workload import configuration_of
from tests.support import workers
from tests.support.background import Background
from tests.support.host import NodeHost
from tests.support.objects import namespace_named

USERS = {user.name: user for user in (Keeper, Phoenix, Visitor, Edge, Blogger)}
_TENDING_SECONDS = 1
_EVIDENCE = "pods,services,pvc,pv,jobs,events"


class InsideHost(Background, NodeHost):
    def network(self):
        return nullcontext()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    @contextmanager
    def looping(self):
        async def connect():
            return self.folder.client()

        self._loop = asyncio.new_event_loop()
        (thread := threading.Thread(target=self._loop.run_forever, daemon=True)).start()
        self.client = self.call(connect())
        try:
            yield self
        finally:
            self.call(self.client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()


@contextmanager
def running(node, folder, *, seed, users=USERS):
    asyncio.run(packages.install(store.SEAWEEDFS))
    node.up(operator=True)  # A new node has not even the operator's namespace.
    with ExitStack() as stack:
        # Its thread stays in the machine's network, from which a worker's programs are fetched.
        outside = stack.enter_context(ThreadPoolExecutor(1))
        outside.submit(int).result()
        stack.enter_context(node.network())
        host = stack.enter_context(InsideHost(node.folder.path).looping())
        host.apply(namespace_named(SHOP))
        run = NodeRun(host, folder, seed, users)
        run.outside = lambda *call: outside.submit(*call).result()
        run.diversion = stack.enter_context(Diversion(host, run.faults.attach))
        run.store = stack.enter_context(store.serving(folder / "s3", run.diversion))
        run.disks = stack.enter_context(disks.Disks(host))
        stack.callback(run.clear_up)
        flags = (f"--set=replicas={REPLICAS}", "--set=logLevel=debug", *run.store.chart_flags)
        node.install_chart(*flags, "--force-conflicts")
        stack.callback(run.replicas.resize_as_charted)
        run.earlier = convergence.everything(run).keys()
        run.not_the_workloads = {*run.earlier, configuration_of("Blog")}
        watched = (kinds.SECRETS, kinds.EVENTS, VIRTUAL_CLUSTERS, SNAPSHOTS, *Crowd.resources)
        run.history = stack.enter_context(host.recording(*watched, may_be_absent=True))
        run.leases = stack.enter_context(host.recording(kinds.LEASES, namespace=HOME))
        try:
            yield run
        except BaseException:
            run.keep_evidence(folder)
            raise


class NodeRun(Run):
    faults_in_a_round = 50

    def __init__(self, host, folder, seed, users):
        super().__init__(host, manifests.strangers())
        self.files = Files(host.folder.path)
        self.replicas = NodeReplicas(host, folder)
        self.workload = Crowd(host, Random(f"workload {seed}"))
        self.workload.users = {name: USERS[name](self, seed) for name in users}
        self.faults = NodeFaults(self, Random(f"faults {seed}"), has_phoenix=Phoenix.name in users)
        self._next_tending = 0

    def begin(self):
        """Faults come as soon as there is a pod to run commands in."""
        self.workload.begin()
        self.workload.push()
        self._wait_for_users(self.workload.users[Keeper.name].is_idle)
        self.say("begun")

    def finish_decks(self):
        """So that even a short run has steps of each sort."""

        def are_finished():
            users = self.workload.users.values()
            for user in (user for user in users if not user.has_done_all and user.is_idle()):
                user.step()
            return all(user.has_done_all for user in users)

        self._wait_for_users(are_finished)
        self.settle()

    def end(self):
        self.workload.end()
        self.until(self.workload.push)
        for user in self.workload.users.values():
            user.order(user.end)
        self._wait_for_users(self.workload.are_idle)
        self.workload.dismiss()
        self.settle()

    def tend(self):
        self.workload.are_idle()
        if time.monotonic() > self._next_tending:
            self.files.check()
            self.replicas.tend()
            self._next_tending = time.monotonic() + _TENDING_SECONDS

    def settle(self):
        self._wait_for_users(self.workload.are_idle)
        super().settle()

    def assert_converged(self):
        assert_converged(self)

    def check_safety(self):
        super().check_safety()
        self.checked["files read on disk"] += self.files.check()
        for user in self.workload.users.values():
            if isinstance(user, TenantUser) and user.serves:
                self.checked["tenants' Secrets read back"] += user.check_notes()
                self.checked["files read in pods"] += user.check_files()
            for snapshot in getattr(user, "snapshots", {}).values():
                self.store.check_whole(snapshot.obj)
                self.checked["snapshots read"] += 1

    def report(self):
        execs = Counter()
        for title, runs in self.replicas.execs.items():
            execs[f"worked, replica {title}"] = sum(run.worked for run in runs)
            execs[f"failed, replica {title}"] = sum(len(run.failures) for run in runs)
        super().report(execs=execs)

    def keep_evidence(self, folder):
        """Beside the replicas' logs."""
        found = {name: getattr(user, "tenant", None) for name, user in self.workload.users.items()}
        for name, cluster in {"host": self.host, **found}.items():
            if cluster:
                asked = _EVIDENCE + ",vc,clustersnapshots" * (cluster is self.host)
                result = cluster.attempt("get", asked, "-A", "-o", "json", "--request-timeout=10s")
                (folder / f"{name}.json").write_text(result.stdout or result.stderr)
        self.say(f"the logs and the clusters' objects are in {folder}")

    def clear_up(self):
        """What a run that has failed leaves."""
        self.workload.dismiss()
        self.faults.disarm()
        self.replicas.tend()
        self.outside(workers.remove_workers, self.host, Edge.name, SHOP)
        configurations = [configuration_of(kind)[1].name for kind in (*STACKS, "Blog")]
        quietly = ("delete", "--ignore-not-found", "--timeout=4m")
        self.host(*quietly, "--wait=false", "clusterversion", *(f"{SHOP}-{n}" for n in USERS))
        # The store may have gone already, as it does on Ctrl-C.
        for name in names(self.host.api.list("clustersnapshots", SHOP)):
            self.host.api.delete("clustersnapshot", name, SHOP)
            self.host.api.patch("clustersnapshot", name, {"metadata": {"finalizers": None}}, SHOP)
        self.host(*quietly, "namespace", SHOP, BLOGS)
        self.host(*quietly, "-n", HOME, "stackconfiguration", *configurations)
        for volume in self.host.api.list("pv"):
            is_ours = dig(volume, "spec", "claimRef", "namespace", default="").startswith(SHOP)
            if is_ours and volume["spec"]["storageClassName"] != disks.CLASS:
                policy = {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
                self.host.api.patch("pv", Key.of(volume).name, policy)
        for stranger in self.strangers:
            self.host.call(self.host.client.delete_object(kinds.CONFIG_MAPS, stranger))

    def _wait_for_users(self, are_done):
        """Each of their waits has its own limit."""
        while not self.until(lambda: [are_done()])[0]:
            time.sleep(0.2)
