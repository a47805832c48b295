"""The programs that turn a control plane into a cluster with a node, and their configuration."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.dev.embedded.folder import DevFolder, NodeFolder
from tenantry.dev.embedded.host import read_secrets
from tenantry.dev.embedded.waiting import answers
from tenantry.dev.node import layout
from tenantry.kube.objects import Object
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
        "pod_cidr": str(layout.POD_CIDR),
        "config": str(layout.CONFIG),
        "kubeconfig": str(layout.CONFIG / "kubeconfig"),
        "kubelet_client_ca": str(layout.CONFIG / "kubelet-client.crt"),
    }
    kubelet = kubelet_settings(folder) | _render("kubelet.yaml.j2", values)
    files = {
        "kubeconfig": folder.kubeconfig.read_bytes(),
        "kubelet-client.crt": read_secrets(folder)[TRUST_BUNDLE]["kubelet-client.crt"],
        "kubelet.json": json.dumps(kubelet).encode(),
        "coredns.conf": layout.packaged("coredns.conf").read_bytes(),
    }
    for name, content in files.items():
        write_private(layout.CONFIG / name, content)
    configure_pod_network(layout.DEV_NODE)

    flags = _render("flags.yaml.j2", values)
    server = packages.kubernetes_server(packages.KUBERNETES_VERSION).bin

    def program(path: Path, is_ready: Check) -> Program:
        return _program(path, flags[path.name], is_ready)

    return [
        containerd(),
        program(server / "kubelet", partial(answers, 10248, "/healthz")),
        program(server / "kube-scheduler", always),
        program(server / "kube-proxy", partial(answers, 10256, "/healthz")),
        program(packages.COREDNS.bin / "coredns", partial(answers, 8181, "/ready")),
    ]


def containerd() -> Program:
    config = layout.CONFIG / "containerd.toml"
    write_private(config, layout.packaged(config.name).read_bytes())
    (layout.CONFIG / "cni").mkdir(exist_ok=True)
    # Its socket is there before it has read its old containers, and a kubelet would exit then.
    return _program(Path("containerd"), {"config": str(config)}, partial(listens, _STREAMS_PORT))


def kubelet_settings(folder: NodeFolder) -> Object:
    """Those that any kubelet needs on a machine that it shares."""
    return _render("kubelet-guest.yaml.j2", {"cgroup": folder.cgroup})


def configure_pod_network(node: layout.Node) -> None:
    values = {"bridge": layout.BRIDGE, "pod_cidr": str(node.pod_cidr)}
    config = _render("cni.yaml.j2", values | {"address": str(node.pod_cidr[1])})
    write_private(layout.CONFIG / "cni/pods.conflist", json.dumps(config).encode())


def _program(path: Path, flags: Object, is_ready: Check) -> Program:
    # They call runc, iptables and mount, and a supervised program has no environment.
    argv = [str(shutil.which("env")), f"PATH={os.environ['PATH']}", str(path)]
    return Program(path.name, [*argv, *command_line(flags)], "", is_ready)


def _render(name: str, values: Object) -> Object:
    return dict(Templates.packaged("dev").render(name, values)[0])
