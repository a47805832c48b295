"""Tenants with their own nodes on the dev node, and their workers, through `tenantry dev`."""

import asyncio
import re
from contextlib import contextmanager
from pathlib import Path

from tenantry.dev.node import images, namespaces
from tenantry.dev.worker.folder import WorkerFolder, workers_of
from tenantry.dev.worker.images import share_images
from tenantry.dev.worker.lifecycle import remove
from tenantry.kube.conditions import is_true
from tenantry.programs import packages
from tests.support.host import BIN, run, succeed
from tests.support.objects import cluster_version
from tests.support.waiting import eventually


def load_version(host, version):
    """That Kubernetes version's images, on the dev node and on all workers, later ones too."""
    asyncio.run(packages.install(packages.kubernetes_server(version)))
    for image in images.control_plane(version):
        asyncio.run(images.load(host.folder, image))
    asyncio.run(share_images(host.folder))


def own_nodes_version(name, **spec):
    return cluster_version(name, **{"nodes": {}, **spec})


@contextmanager
def own_nodes_tenant(host, name, namespace="default", *, version=None, **spec):
    """Ready, with a ClusterVersion of its name, to whose spec `version` adds.

    At the end both go, and so do the tenant's workers.
    """
    manifest = own_nodes_version(name, **(version or {}))
    load_version(host, manifest["spec"]["kubernetesVersion"])
    host.apply(manifest)
    try:
        yield host.create_tenant(name, namespace, clusterVersionName=name, **spec)
    finally:
        remove_workers(host, name, namespace)
        host("delete", "virtualcluster", name, "-n", namespace, "--ignore-not-found")
        host("delete", "clusterversion", name, "--ignore-not-found")


def try_worker(host, tenant_name, *flags, namespace="default", user_data=None):
    """The result of `tenantry dev worker`, whatever it is."""
    command = ("dev", "worker", tenant_name, "-n", namespace, "--dir", host.folder.path, *flags)
    given = ["--user-data=-"] if user_data else []
    return run(BIN / "tenantry", *command, *given, input=user_data)


def add_worker(tenant, *flags, user_data=None):
    """Returns when the command does: its Node is registered, but may not be Ready yet."""
    options = {"namespace": tenant.namespace, "user_data": user_data}
    result = try_worker(tenant.host, tenant.name, *flags, **options)
    assert result.returncode == 0, result.stderr
    return Worker(tenant, re.match(r"The worker (\S+)", result.stdout)[1])


def remove_workers(host, tenant_name, namespace="default"):
    for folder in workers_of(host.folder):
        spec = folder.state.get("spec", {})
        owner = (spec.get("namespace"), spec.get("kubeconfig_secret"))
        if owner == (namespace, f"{tenant_name}-kubeconfig"):
            asyncio.run(remove(folder))


class Worker:
    def __init__(self, tenant, name):
        self.tenant, self.name = tenant, name
        self.folder = WorkerFolder.existing(tenant.host.folder, name)
        self._spec = self.folder.spec
        self.address = self._spec.address

    def node(self):
        return next(filter(self._spec.registered, self.tenant.list("nodes")), None)

    def wait_ready(self):
        """Until its Node takes pods."""

        def check():
            node = self.node() or {}
            assert is_true(node, "Ready"), node.get("status", {}).get("conditions")
            taints = [taint["key"] for taint in node["spec"].get("taints", [])]
            return "node.kubernetes.io/not-ready" not in taints

        eventually(check)
        return self

    def attempt(self, *command, stdin=None):
        return run(*self.folder.entrance(), *command, input=stdin)

    def run(self, *command, stdin=None):
        return succeed(*self.folder.entrance(), *command, input=stdin)

    def read(self, path):
        return self.run("cat", path)

    def write(self, path, text):
        """In /etc, /usr, /run, /var/lib or /var/log. Other folders are the real machine's."""
        self.run("install", "-D", "--mode=600", "/dev/stdin", path, stdin=text)

    def network(self):
        """A context in which this thread's own sockets start from the worker."""
        return namespaces.network_of(self.folder)

    def log(self, name="kubelet"):
        """Or "join", or "node" for the program that runs the worker."""
        return Path(self.folder.path, "logs", f"{name}.log").read_text(errors="replace")

    def remove(self):
        """Like switching it off: its Node stays."""
        where = ("--dir", self.tenant.host.folder.path, "--worker", self.name)
        succeed(BIN / "tenantry", "dev", "down", *where)
