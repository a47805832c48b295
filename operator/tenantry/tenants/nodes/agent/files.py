"""The kubelet's credentials, where kubeadm and the kubelet put them.

Every write leaves a whole file, also after a power cut, and the kubelet may read at any moment.
"""

import base64
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.nodes.tunnel import tls
from tenantry.tenants.nodes.tunnel.api import Api, Object

Purpose = Literal["client", "server"]


@dataclass(frozen=True)
class KubeletFiles:
    root: Path = Path("/")

    @property
    def kubeconfig(self) -> Path:
        return self.root / "etc/kubernetes/kubelet.conf"

    @property
    def authority(self) -> Path:
        return self.root / "etc/kubernetes/pki/ca.crt"

    @property
    def restart_note(self) -> Path:
        """It exists for as long as the running kubelet may not have read what we wrote."""
        return self.root / "etc/kubernetes/tenantry-restart-kubelet"

    @property
    def restore_note(self) -> Path:
        """The time of the last restore for which the kubelet was restarted."""
        return self.root / "etc/kubernetes/tenantry-restored"

    def pair(self, purpose: Purpose) -> Path:
        """A link to a file with a certificate and its key."""
        return self.root / f"var/lib/kubelet/pki/kubelet-{purpose}-current.pem"

    def context(self, *, trust: str | None = None, client: Path | None = None) -> ssl.SSLContext:
        """With the kubelet's own of whatever is not given."""
        with self._explaining():
            pair = str((client or self.pair("client")).resolve(strict=True))
            return tls.context(trust=trust or self.trusted()[0], certificate=pair, key=pair)

    def api(self, *, trust: str | None = None, client: Path | None = None) -> Api:
        with self._explaining():
            _, cluster = self._read()
            context = self.context(trust=trust, client=client)
            return Api(cluster["server"], context, cluster.get("tls-server-name"))

    def trusted(self) -> tuple[str, str]:
        """Whom the kubelet takes for its API server, and whose clients it lets in."""
        with self._explaining():
            _, cluster = self._read()
            clients = self.authority.read_text()
            if cluster.get("certificate-authority") == str(self.authority):
                return clients, clients
            return base64.b64decode(cluster["certificate-authority-data"]).decode(), clients

    def trust(self, bundle: str) -> None:
        document, cluster = self._read()
        write(self.authority, bundle.encode())
        if "certificate-authority-data" in cluster:
            cluster["certificate-authority-data"] = base64.b64encode(bundle.encode()).decode()
            write(self.kubeconfig, yaml.dump(document).encode())

    @contextmanager
    def candidate(self, purpose: Purpose, content: bytes) -> Iterator[Path]:
        """A pair that can be tried out, and is gone afterwards unless it was installed."""
        path = self.pair(purpose).with_name(f"tenantry-{purpose}-candidate.pem")
        write(path, content)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def install(self, purpose: Purpose, candidate: Path) -> None:
        """As the kubelet does when it rotates one. The file before it stays."""
        name = f"kubelet-{purpose}-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S-%f}.pem"
        current = self.pair(purpose)
        link = current.with_name(f"tenantry-{purpose}-link.pem")
        link.unlink(missing_ok=True)
        link.symlink_to(candidate.replace(current.with_name(name)))
        _sync(link.parent)
        link.replace(current)
        _sync(link.parent)

    def _read(self) -> tuple[Object, Object]:
        """The kubeconfig, and its current cluster."""
        document = yaml.load(self.kubeconfig.read_bytes(), source=str(self.kubeconfig))

        def named(section: str, name: str) -> Any:
            return {entry["name"]: entry[section] for entry in document[f"{section}s"]}[name]

        context = named("context", document["current-context"])
        if named("user", context["user"]).get("client-certificate") != str(self.pair("client")):
            raise ValueError(f"{self.kubeconfig} does not use {self.pair('client')}")
        return document, named("cluster", context["cluster"])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"{self.kubeconfig} lacks {error}" if isinstance(error, KeyError) else error
            message = f"the kubelet's credentials are not as `kubeadm join` leaves them: {cause}"
            raise NeedsChange("BadKubeconfig", message) from None


def write(path: Path, content: bytes) -> None:
    """A file that exists keeps its mode. A new one is its owner's alone."""
    draft = path.with_name(f".{path.name}.tenantry")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        draft.chmod(path.stat().st_mode)
    draft.replace(path)
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
