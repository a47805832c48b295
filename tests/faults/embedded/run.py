"""The run on the embedded cluster, whose replicas are processes and whose tenants are `local`."""

from contextlib import contextmanager
from random import Random

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.kube import kinds
from tests.faults import manifests
from tests.faults.embedded.convergence import assert_converged
from tests.faults.embedded.faults import EmbeddedFaults
from tests.faults.embedded.replicas import Replicas
from tests.faults.embedded.tenant_data import TenantData
from tests.faults.embedded.workload import EmbeddedWorkload
from tests.faults.run import Run
from tests.support.objects import cluster_version, config_map


@contextmanager
def running(host, *, seed, broken="", replicas=3):
    run = EmbeddedRun(host, seed, broken)
    try:
        for _ in range(replicas):
            run.replicas.add()
        run.until(run.replicas.leader)
        host.apply(cluster_version())
        watched = (kinds.SECRETS, kinds.EVENTS, CLUSTER_VERSIONS, *run.workload.resources)
        with (
            host.recording(*watched, may_be_absent=True) as run.history,
            host.recording(kinds.LEASES, namespace=manifests.HOME) as run.leases,
        ):
            yield run
    finally:
        run.replicas.close()
        for stranger in run.strangers:
            host.call(host.client.delete_object(kinds.CONFIG_MAPS, stranger))


class EmbeddedRun(Run):
    faults_in_a_round = 75

    def __init__(self, host, seed, broken):
        notes = config_map("kubevirt-notes", "kubevirt", text="not yours")
        super().__init__(host, [*manifests.strangers(), notes])
        self.tenant_data = TenantData(host)
        self.workload = EmbeddedWorkload(host, Random(f"workload {seed}"), self.tenant_data)
        self.faults = EmbeddedFaults(self, Random(f"faults {seed}"))
        self.replicas = Replicas(host, self.faults.attach, broken)

    def tend(self):
        self.replicas.restart_the_dead()

    def assert_converged(self):
        self.tenant_data.write()
        assert_converged(self)

    def check_safety(self):
        super().check_safety()
        self.checked["tenants' Secrets read back"] += self.tenant_data.check(self)
