"""The flags of each component, and the files that those name, for processes and pods alike."""

from collections.abc import Mapping
from typing import Any

from tenantry.controlplane.components import ETCD, components_of, control_plane_templates
from tenantry.controlplane.credentials import AUDIT_POLICY, NEXT_CA, ROOT_CA
from tenantry.controlplane.spec import Addresses, PlaneSpec, Rotation, Secrets
from tenantry.kube.objects import digest

Flags = Mapping[str, Mapping[str, Any]]
# From a Secret's name and key to the content.
Files = Mapping[tuple[str, str], bytes]


def render_flags(
    plane: PlaneSpec,
    layout: Addresses,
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
        # What is signed while two CAs overlap must outlast the old one.
        "signer": f"{pki}/{NEXT_CA if plane.ca_rotation == Rotation.OVERLAP else ROOT_CA}",
        "data": data,
        "bind": bind,
        "ports": ports,
        "member": member,
        "member_host": member_host,
        "peers": [f"{name}=https://{host}:{ports['etcd-peer']}" for name, host in members.items()],
        "etcd_servers": [f"https://{host}:{ports[ETCD]}" for host in members.values()],
    }
    flags = {}
    for program, component in components_of(plane.version).items():
        theirs = plane.version.extra_flags.get(component.field, {})
        given = {name.lstrip("-"): value for name, value in theirs.items()}
        template = f"{program}.flags.yaml.j2"
        ours = control_plane_templates().render(template, values | {"given": given})[0]
        flags[program] = ours | {**extra.get(program, {})} | given
    return flags


def audit_flags(pki: str, log: str) -> dict[str, Any]:
    """For a tenant's API server: `sleepAfter` goes by that log."""
    policy = f"{pki}/{AUDIT_POLICY}/policy.yaml"
    return {
        "audit-policy-file": policy,
        "audit-log-path": log,
        "audit-log-maxsize": 10,
        "audit-log-maxbackup": 1,
    }


def files_named_by(flags: Mapping[str, Any], pki: str, secrets: Secrets) -> Files:
    """A program gets only these, and is restarted only when one of them changes."""
    paths = set(map(str, flags.values()))
    return {
        (name, key): content
        for name, data in secrets.items()
        for key, content in data.items()
        if f"{pki}/{name}/{key}" in paths
    }


def files_digest(files: Files) -> str:
    return digest(sorted((*place, content.hex()) for place, content in files.items()))
