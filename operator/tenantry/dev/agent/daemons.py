"""The programs that turn a control plane into a cluster with a node, and their configuration."""

import json
import os
import shutil
from functools import partial
from importlib import resources
from pathlib import Path

from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.host import read_secrets
from tenantry.dev.embedded.waiting import answers
from tenantry.dev.node import layout
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.programs.ports import listens
from tenantry.programs.supervisor import Check, Program, always
from tenantry.render.flags import command_line
from tenantry.render.jinja import Templates

_STREAMS_PORT = 10010  # As in containerd.toml.


def configure(folder: DevFolder) -> list[Program]:
    """Writes their files, and returns them in the order in which they start."""
    values = {
        "name": layout.NAME,
        "address": layout.ADDRESS,
        "dns_address": layout.DNS_ADDRESS,
        "bridge": layout.BRIDGE,
        "pod_cidr": str(layout.POD_CIDR),
        "cgroup": layout.cgroup_name(folder),
        "config": str(layout.CONFIG),
        "kubeconfig": str(layout.CONFIG / "kubeconfig"),
        "kubelet_client_ca": str(layout.CONFIG / "kubelet-client.crt"),
    }
    render = Templates.packaged("dev").render
    packaged = resources.files("tenantry.manifests") / "dev"
    files = {
        "kubeconfig": folder.kubeconfig.read_bytes(),
        "kubelet-client.crt": read_secrets(folder)[TRUST_BUNDLE]["kubelet-client.crt"],
        "kubelet.json": json.dumps(render("kubelet.yaml.j2", values)[0]).encode(),
        "cni/pods.conflist": json.dumps(render("cni.yaml.j2", values)[0]).encode(),
        **{name: (packaged / name).read_bytes() for name in ("containerd.toml", "Corefile")},
    }
    for name, content in files.items():
        write_private(layout.CONFIG / name, content)

    flags = render("flags.yaml.j2", values)[0]
    server = packages.kubernetes_server(packages.KUBERNETES_VERSION).bin

    def program(path: Path, is_ready: Check) -> Program:
        # They call runc, iptables and mount, and a supervised program has no environment.
        argv = [str(shutil.which("env")), f"PATH={os.environ['PATH']}", str(path)]
        return Program(path.name, [*argv, *command_line(flags[path.name])], "", is_ready)

    return [
        # Its socket is there before it has read its old containers, and a kubelet would exit then.
        program(Path("containerd"), partial(listens, _STREAMS_PORT)),
        program(server / "kubelet", partial(answers, 10248, "/healthz")),
        program(server / "kube-scheduler", always),
        program(server / "kube-proxy", partial(answers, 10256, "/healthz")),
        program(packages.COREDNS.bin / "coredns", partial(answers, 8181, "/ready")),
    ]
