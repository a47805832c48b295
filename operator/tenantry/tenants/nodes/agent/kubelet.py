"""Restarts the kubelet, which reads its kubeconfig and its certificates only when it starts."""

import logging
import os
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path

from tenantry.kube.objects import dig
from tenantry.tenants.nodes.agent.files import KubeletFiles, write
from tenantry.tenants.nodes.tunnel.api import Object

log = logging.getLogger(__name__)

_PROC = Path("/proc")


class Restarting(Exception):
    """No kubelet serves with the new files yet."""


def note_restart(files: KubeletFiles) -> None:
    """Before every change to its files, so that an agent that is killed still owes the restart."""
    write(files.restart_note, b"")


def note_restore(files: KubeletFiles, restored: str) -> None:
    """A restore can take resource versions back, and then the kubelet's watches stay silent."""
    note = files.restore_note
    if restored > (note.read_text() if note.exists() else ""):
        note_restart(files)
        write(note, restored.encode())


def finish_restart(files: KubeletFiles, node: Object, signer: str) -> None:
    """Returns once a kubelet serves that was started after the last change."""
    if not files.restart_note.exists():
        return
    pid, identity = _find(files.kubeconfig)
    if files.restart_note.read_text() in ("", identity):
        write(files.restart_note, identity.encode())
        log.info("restarting the kubelet, process %d", pid)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        raise Restarting("the kubelet has been asked to stop")
    _check_serving(node, signer if files.pair("server").exists() else None)
    files.restart_note.unlink()


def _find(kubeconfig: Path) -> tuple[int, str]:
    """Its process ID, and what no later process will have in common with it."""
    found = []
    for process in _PROC.glob("[0-9]*"):
        with suppress(OSError):
            if not _is_kubelet(process, kubeconfig):
                continue
            started = (process / "stat").read_text().rpartition(")")[2].split()[19]
            boot = (_PROC / "sys/kernel/random/boot_id").read_text().strip()
            found.append((int(process.name), f"{boot} {process.name} {started}"))
    if len(found) != 1:
        message = f"{len(found)} kubelets run with {kubeconfig}; its supervisor must keep one going"
        raise Restarting(message)
    return found[0]


def _is_kubelet(process: Path, kubeconfig: Path) -> bool:
    if (process / "comm").read_bytes() != b"kubelet\n":
        return False
    lines = (line.partition(":") for line in (process / "status").read_text().splitlines())
    status = {name: value.split() for name, _, value in lines}
    arguments = (process / "cmdline").read_bytes().replace(b"=", b"\0").split(b"\0")
    # One with several IDs is in a container, such as a node of kind's.
    is_ours = status["Uid"][0] == str(os.getuid()) and len(status["NSpid"]) == 1
    return is_ours and bytes(kubeconfig) in arguments


def _check_serving(node: Object, signer: str | None) -> None:
    port = node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    addresses = dig(node, "status", "addresses", default=[])
    host = next((a["address"] for a in addresses if a["type"] == "InternalIP"), "localhost")
    try:
        with socket.create_connection((host, port), timeout=5) as connection:
            if signer:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                tls.check_hostname = False
                tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                tls.load_verify_locations(cadata=signer)
                tls.wrap_socket(connection).close()
    except ssl.SSLCertVerificationError as error:
        message = f"the kubelet serves a certificate of another CA: {error.verify_message}"
        raise Restarting(message) from None
    except OSError as error:
        raise Restarting(f"the kubelet does not serve yet: {error}") from None
