"""Beside the users of stacks: those of two `local` tenants, and of a KubeVirt."""

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube.objects import Key
from tenantry.kubevirt.api.names import KUBEVIRTS
from tests.faults.manifests import KEEPER, SHOP
from tests.faults.workload import STACKS_PART, Workload
from tests.support.objects import virtual_cluster

KUBEVIRT = ("KubeVirt", Key("kubevirt", "kubevirt"))
TENANTS, VIRT = "tenants", "KubeVirt"


class EmbeddedWorkload(Workload):
    resources = (VIRTUAL_CLUSTERS, KUBEVIRTS, *Workload.resources)

    def __init__(self, host, random, tenant_data):
        super().__init__(host, random)
        self._tenant_data = tenant_data

    def begin(self):
        self._want(virtual_cluster(KEEPER, SHOP))
        super().begin()
        self._visitor()
        self._kubevirt()

    def step(self):
        super().step()
        self._tenant_data.write()

    def stir(self, part):
        {TENANTS: self._visitor, VIRT: self._kubevirt, STACKS_PART: self._some_instance}[part]()
        self.push()

    def _steps(self):
        return [self._keeper, self._visitor, self._kubevirt, *super()._steps()]

    def _tenant(self, name):
        return virtual_cluster(name, SHOP, extraSANs=[f"{next(self._words)}.example.com"])

    def _keeper(self):
        self._want(self._tenant(KEEPER))

    def _visitor(self):
        self._change_or_drop(self._tenant("visitor"), 0.6)

    def _kubevirt(self):
        version = self._random.choice(["v1.8.4", "v1.9.0"])
        spec = {"imageTag": version, "infra": {"replicas": self._random.randint(1, 2)}}
        self._change_or_drop(self._host.data.kubevirt(version, **spec), 0.35)
