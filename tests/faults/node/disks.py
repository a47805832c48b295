"""Small file systems in memory, mounted only inside the dev node, as volumes for an etcd."""

import itertools

from tenantry.dev.node import namespaces
from tenantry.dev.node.layout import NAME
from tests.support.host import succeed

CLASS = "faults-small"
_SIZE = "600m"


class Disks:
    def __init__(self, host):
        self.names = []
        self._host = host
        self._inside = namespaces.entrance(host.folder)
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while self.names:
            self.remove_oldest()

    def add(self):
        name = f"{CLASS}-{next(self._numbers)}"
        self._run("mount", "--mkdir", "-t", "tmpfs", f"-osize={_SIZE}", "tmpfs", f"/run/{name}")
        self.names.append(name)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
        spec = {
            "storageClassName": CLASS,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "4Gi"},
            "local": {"path": f"/run/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        self._host.api.create(volume | {"spec": spec})

    def remove_oldest(self):
        name = self.names.pop(0)
        self._host.api.delete("pv", name)
        self._run("umount", "--lazy", f"/run/{name}")

    def fill(self):
        """The newest shrinks to what it holds."""
        used = self._run("df", "--output=used", "-k", f"/run/{self.names[-1]}").split()[-1]
        self._run("mount", f"-oremount,size={used}k", f"/run/{self.names[-1]}")

    def make_room(self):
        self._run("mount", f"-oremount,size={_SIZE}", f"/run/{self.names[-1]}")

    def _run(self, *command):
        return succeed(*self._inside, *command)
