"""The manifests for a ClusterVersion that gives only `kubernetesVersion`, from our templates."""

import re
from dataclasses import dataclass

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane import tunnel
from tenantry.controlplane.components import (
    API_SERVER,
    COMPONENTS,
    ETCD,
    components_of,
    control_plane_templates,
)
from tenantry.controlplane.credentials import SYNCER_TRUST, TRUST_BUNDLE
from tenantry.controlplane.flags import (
    Flags,
    audit_flags,
    files_digest,
    files_named_by,
    render_flags,
)
from tenantry.controlplane.go_runtime import go_settings
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import Object
from tenantry.render.flags import command_line
from tenantry.tenants.provisioners.native.host import pull_secrets
from tenantry.tenants.provisioners.operations import RESTORE_FLAGS
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

# What kubeadm 1.34 installs. It serves every version of Kubernetes that is still supported.
ETCD_IMAGE_TAG = "3.6.5-0"
_PKI = "/etc/kubernetes/pki"
_DATA = "/var/lib/etcd/data"
_POD_NAME = "$(POD_NAME)"
_PEER_PORT = 2380
_ETCD_HEALTH_PORT = 2381
_SHUTDOWN_DELAY = "3s"
# etcd keeps the log of this many writes on its volume, and one can have 1.5 MiB.
_WRITES_IN_THE_LOG = 250
# The Secret that holds these flags of a member that has peers, and their variables.
ADMISSION = "etcd-admission"
_ADMISSION_FLAGS = {"initial-cluster": "PEERS", "initial-cluster-state": "CLUSTER_STATE"}


@dataclass(frozen=True)
class ShortForm:
    version: ClusterVersionSpec
    api_service: str = "apiserver-svc"
    service_cidr: None = None

    def etcd_hosts(self, root: str) -> tuple[str, ...]:
        return ("127.0.0.1", "etcd-client", *self._members().values())

    def services(self, plane: ControlPlane) -> list[Object]:
        values = {"plane": plane, "tunnel_port": tunnel.PORT}
        return control_plane_templates().render("services.yaml.j2", values)

    def workloads(self, plane: ControlPlane, layout: Layout, secrets: Secrets) -> list[Object]:
        render = control_plane_templates().render
        flags = self._flags(plane, layout, trusts_syncer=SYNCER_TRUST in secrets[TRUST_BUNDLE])
        manifests = []
        for program, component in components_of(self.version).items():
            files = files_named_by(flags[program], _PKI, secrets)
            has_tunnel = program == API_SERVER and self.version.has_tunnel
            beside = tunnel.server_flags(_PKI, self.version.replicas) if has_tunnel else {}
            its_files = files_named_by(beside, _PKI, secrets)
            has_peers = program == ETCD and self.version.replicas > 1
            variables = _ADMISSION_FLAGS if has_peers else {}
            fixed = {n: v for n, v in flags[program].items() if n not in variables}
            values = {
                **pod_values(plane, layout),
                "plane": plane,
                "component": component,
                "program": program,
                "service": self.api_service if program == API_SERVER else component.name,
                "probed": {"port": _ETCD_HEALTH_PORT}
                if program == ETCD
                else {"scheme": "HTTPS", "port": component.port},
                "image": self._image(program),
                "arguments": [
                    *map(_literal, command_line(fixed)),
                    *command_line({flag: f"$({name})" for flag, name in variables.items()}),
                ],
                "go_settings": go_settings(program, self.version),
                "admission": {"secret": ADMISSION, "variables": variables},
                "pki": _PKI,
                "files": sorted(files),
                "credentials_digest": files_digest({**files, **its_files}),
                "tunnel": beside
                and {
                    "image": layout.helper_image,
                    "arguments": command_line(beside),
                    "files": sorted(its_files),
                    "folder": tunnel.FOLDER,
                },
            }
            manifests += render("workload.yaml.j2", values)
        return manifests

    def restore_values(self, plane: ControlPlane, layout: Layout, revision_bump: int = 0) -> Object:
        flags, image = self._flags(plane, layout)[ETCD], self._image(ETCD)
        arguments = command_line({name: flags[name] for name in (*RESTORE_FLAGS, "data-dir")})
        # The tools have these flags from 3.5.10.
        if revision_bump and not re.search(r":v?3\.(4\.|5\.\d\b)", image):
            arguments += command_line({"bump-revision": revision_bump, "mark-compacted": True})
        return {
            **pod_values(plane, layout),
            "image": image,
            "tool": self.restore_tool()[1],
            "data": flags["data-dir"],
            "member_hosts": list(self._members().values()),
            "members": {
                member: [_literal(argument.replace(_POD_NAME, member)) for argument in arguments]
                for member in self._members()
            },
        }

    def restore_tool(self) -> tuple[str, str]:
        """An image and a program. Many images lack etcdutl, which only 3.6 cannot do without."""
        image = self._image(ETCD)
        return image, "etcdctl" if re.search(r":v?3\.[45]\.", image) else "etcdutl"

    def peers(self) -> dict[str, str]:
        return {name: f"https://{host}:{_PEER_PORT}" for name, host in self._members().items()}

    def _members(self) -> dict[str, str]:
        """By names that outlast their pods. A lone member needs no DNS to find itself."""
        if self.version.replicas == 1:
            return {"etcd-0": "127.0.0.1"}
        return {f"etcd-{n}": f"etcd-{n}.etcd" for n in range(self.version.replicas)}

    def _flags(self, plane: ControlPlane, layout: Layout, *, trusts_syncer: bool = False) -> Flags:
        alone = self.version.replicas == 1
        through_service = {"etcd-servers": f"https://etcd-client:{COMPONENTS[ETCD].port}"}
        # It keeps serving until the Service has stopped sending it requests.
        draining = {"shutdown-delay-duration": _SHUTDOWN_DELAY}
        api_server = audit_flags(_PKI, "-") | (through_service if alone else draining)
        if trusts_syncer:  # It is the kubelet of every node that such a tenant sees.
            api_server["kubelet-certificate-authority"] = f"{_PKI}/{TRUST_BUNDLE}/{SYNCER_TRUST}"
        if self.version.has_tunnel:
            api_server |= tunnel.api_server_flags(_PKI)
        # Either wildcard listens on both families, but it advertises an address of this one, and
        # does not start unless that is the family of its primary range.
        if layout.primary_range.version == 6:
            api_server["bind-address"] = "::"
        return render_flags(
            plane,
            layout,
            pki=_PKI,
            data=_DATA,
            bind="0.0.0.0",
            ports={program: c.port for program, c in COMPONENTS.items()}
            | {"etcd-peer": _PEER_PORT},
            members=self._members(),
            member=_POD_NAME,
            member_host="127.0.0.1" if alone else f"{_POD_NAME}.etcd",
            extra={
                ETCD: {
                    "listen-metrics-urls": f"http://0.0.0.0:{_ETCD_HEALTH_PORT}",
                    "snapshot-count": _WRITES_IN_THE_LOG,
                },
                API_SERVER: api_server,
            },
        )

    def _image(self, program: str) -> str:
        tag = ETCD_IMAGE_TAG if program == ETCD else self.version.release
        return self.version.image(COMPONENTS[program].field, f"{program}:{tag}")


def pod_values(plane: ControlPlane, layout: Layout) -> Object:
    """What every template of a pod needs."""
    return {"run_as": layout.run_as, "pull_secrets": pull_secrets.references(plane)}


def _literal(argument: str) -> str:
    """The kubelet reads `$` in an argument as the start of a variable, or as an escape."""
    return _POD_NAME.join(part.replace("$", "$$") for part in argument.split(_POD_NAME))
