"""The flags of a control plane's three programs, as processes and as pods."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from tenantry.render.jinja import Templates
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

ETCD, API_SERVER, CONTROLLER_MANAGER = "etcd", "kube-apiserver", "kube-controller-manager"
PROGRAMS = (ETCD, API_SERVER, CONTROLLER_MANAGER)

Flags = Mapping[str, Mapping[str, Any]]


@cache
def control_plane_templates() -> Templates:
    return Templates.packaged("control-plane")


def render_flags(
    plane: ControlPlane,
    layout: Layout,
    *,
    pki: str,
    data: str,
    bind: str,
    ports: Mapping[str, int],
    members: Mapping[str, str],
    member: str,
    member_host: str,
    extra: Flags,
) -> Flags:
    """`pki` holds a folder for each Secret. `members` maps etcd's member names to their hosts."""
    values = {
        "plane": plane,
        "layout": layout,
        "pki": pki,
        "data": data,
        "bind": bind,
        "ports": ports,
        "member": member,
        "member_host": member_host,
        "peers": [f"{name}=https://{host}:{ports['etcd-peer']}" for name, host in members.items()],
        "etcd_servers": [f"https://{host}:{ports[ETCD]}" for host in members.values()],
    }
    render = control_plane_templates().render
    return {
        program: {**render(f"{program}.flags.yaml.j2", values)[0], **extra.get(program, {})}
        for program in PROGRAMS
    }
