"""The provisioner `native` in the test's process, on a host where no pod runs."""

import pytest

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.apply.objects.ownership import Owner
from tenantry.controlplane.credentials import plan_credentials
from tenantry.kube import kinds
from tenantry.kube.durations import now
from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.tenants.provisioners.native.provisioner import NativeProvisioner
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane
from tests.support.etcd_cluster import until


def plane_of(root, version):
    return ControlPlane(root=root, version=ClusterVersionSpec.model_validate(version["spec"]))


class Native:
    def __init__(self, context, plane):
        self.client, self.plane, self.secrets = context.client, plane, {}
        self._context = context
        self.provisioner = NativeProvisioner(context, lambda root: None)

    async def prepare(self, at):
        root = self.plane.root
        owned = await self._context.applier.open(Owner("Test", Key(root, root), root))
        layout = await self.provisioner.reserve(self.plane, owned)
        self.secrets = plan_credentials(self.plane, layout, self.secrets, now=at).secrets
        return DesiredPlane(plane=self.plane, layout=layout, secrets=self.secrets, owned=owned)

    async def make_a_pass(self):
        build = await self.prepare(now())
        with pytest.raises(NotYet):
            await self.provisioner.run(build.plane, build.layout, build.secrets, build.owned)

    async def pods(self, count):
        async def all_exist():
            pods = await self.client.list(Selection(kinds.PODS, self.plane.root))
            return len(pods) == count and {Key.of(pod).name: pod for pod in pods}

        return await until(all_exist)

    async def successor_of(self, pod):
        async def replaced():
            new = await self.client.get(kinds.PODS, Key.of(pod))
            return new and new["metadata"]["uid"] != pod["metadata"]["uid"] and new

        return await until(replaced)
