"""A node's files as `kubeadm join` leaves them, and the tunnel's server as a program."""

import base64
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tenantry.kube import yaml
from tenantry.kube.rest.connection import current_entries
from tenantry.pki.certificates import SERVER
from tenantry.programs.ports import free_port
from tenantry.render.jinja import Templates
from tenantry.tenants.nodes.agent.files import KubeletFiles
from tests.support.tunnel import LOOPBACK


def url_of(cluster):
    return current_entries(cluster.kubeconfig.read_bytes(), source="kubeconfig")[0]["server"]


def agent_objects(trust="-", signer="-", digest="-"):
    values = {"image": "localhost/tenantry", "tunnel": "[2001:db8::1]:8132"}
    values |= {"trust": trust, "signer": signer, "digest": digest, "restored": "", "at_once": 1}
    return Templates.packaged("nodes").render("agent.yaml.j2", values)


def process_in(pod, end):
    """The "agent" or the "tunnel" of that pod on the dev node or a worker, and of no other."""
    (found,) = (
        process
        for process in psutil.process_iter(["cmdline"])
        if f"tenantry.tenants.nodes.{end}" in (process.info["cmdline"] or [])
        and pod["metadata"]["uid"] in Path(f"/proc/{process.pid}/cgroup").read_text()
    )
    return found


def register(cluster, name, *, address=LOOPBACK, port=10250):
    status = {
        "addresses": [
            {"type": "InternalIP", "address": address},
            {"type": "Hostname", "address": name},
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}
    return cluster.api.create(node)


def joined_files(root, cluster, ca, name):
    files = KubeletFiles(root)
    for folder in (files.authority.parent, files.pair("client").parent):
        folder.mkdir(parents=True)
    files.authority.write_text(ca.pem)
    files.pair("client").symlink_to(ca.kubelet(name))
    files.pair("server").symlink_to(ca.kubelet(name, usage=SERVER, hosts=(name, LOOPBACK)))
    trust, pair = base64.b64encode(ca.pem.encode()).decode(), str(files.pair("client"))
    server = {"server": url_of(cluster), "certificate-authority-data": trust}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "c", "cluster": server}],
        "users": [{"name": "u", "user": {"client-certificate": pair, "client-key": pair}}],
        "contexts": [{"name": "own", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "own",
    }
    files.kubeconfig.write_text(yaml.dump(kubeconfig))
    return files


@contextmanager
def running(*command):
    with subprocess.Popen([sys.executable, *command]) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def tunnel_server(cluster, ca, socket, port=None):
    serving = ca.issue("api", usage=SERVER, hosts=(LOOPBACK,))
    client, trust = ca.issue("system:tenantry:tunnel"), serving.with_suffix(".ca")
    trust.write_text(ca.pem)
    flags = {"socket": socket, "port": port or free_port(), "bind-address": LOOPBACK}
    flags |= {"api-server": url_of(cluster), "ca-file": trust}
    flags |= {"tls-cert-file": serving, "tls-private-key-file": serving}
    flags |= {"client-cert-file": client, "client-key-file": client}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    with running("-m", "tenantry.tenants.nodes.tunnel", *arguments) as process:
        process.port = flags["port"]
        yield process
