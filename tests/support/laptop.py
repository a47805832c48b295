"""A machine outside the host: a network of its own, in which only the host's API server answers."""

import ctypes
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from yarl import URL

from tenantry.dev.embedded.host import read_secrets
from tenantry.kube.durations import now
from tenantry.kube.rest.connection import from_inline, redirected
from tenantry.pki import certificates
from tenantry.pki.kubeconfig import build_kubeconfig
from tenantry.programs.packages import KUBECTL
from tests.support.host import BIN, run
from tests.support.kubectl import Kubectl

_NEW_NETWORK = 0x40000000


class Laptop(Kubectl):
    def __init__(self, kubeconfig, launcher):
        super().__init__(kubeconfig, launcher)
        self.temporary = kubeconfig.parent / "tmp"
        self.temporary.mkdir()
        self.env = os.environ | {
            "KUBECONFIG": str(kubeconfig),
            "PATH": f"{KUBECTL.bin}:{os.environ['PATH']}",
            "TMPDIR": str(self.temporary),
        }

    def cli(self, *args):
        return run(*self.launcher, BIN / "tenantry", *args, env=self.env, stdin=subprocess.DEVNULL)

    @contextmanager
    def connected(self, *args):
        """Yields the process of `connect`, and a kubectl with what that gives its command."""
        waiting = ("--", "sh", "-c", 'echo "$KUBECONFIG"; read _')
        command = [*self.launcher, BIN / "tenantry", "cluster", "connect", *args, *waiting]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.env, **streams) as process:
            path = process.stdout.readline().strip()
            assert path, "connect has ended"
            yield process, Kubectl(Path(path), self.launcher)


@contextmanager
def laptop_of(host, folder, user, *groups):
    """Its kubeconfig has a certificate for that user, and nothing of the administrator's."""
    server = URL(from_inline(host.kubeconfig.read_bytes(), source="kubeconfig").server)
    authority = certificates.KeyPair.from_data(read_secrets(host.folder)["root-ca"])
    spec = certificates.LeafSpec(
        common_name=user,
        organizations=groups,
        usages=(certificates.CLIENT,),
        lifetime=timedelta(hours=1),
    )
    pair, trust = certificates.issue(spec, authority, now=now()), authority.certificate_pem
    own = build_kubeconfig(name="host", user=user, server=str(server), trust=trust, client=pair)
    with ThreadPoolExecutor(1) as thread:
        network, listener = thread.submit(_new_network).result()
    with network, listener:
        address = f"https://127.0.0.1:{listener.getsockname()[1]}"
        (folder / "kubeconfig").write_bytes(redirected(own, address, source="kubeconfig"))
        threading.Thread(target=_bridge, args=(listener, host, server), daemon=True).start()
        entering = ("nsenter", f"--net=/proc/{os.getpid()}/fd/{network.fileno()}", "--")
        try:
            yield Laptop(folder / "kubeconfig", entering)
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _new_network():
    """It changes only the thread that calls it."""
    assert ctypes.CDLL(None).unshare(_NEW_NETWORK) == 0
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    return Path("/proc/thread-self/ns/net").open("rb"), socket.create_server(("127.0.0.1", 0))


def _bridge(listener, host, server):
    with suppress(OSError):
        while True:
            near, _ = listener.accept()
            with host.network():
                far = socket.create_connection((server.host, server.port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError), ExitStack() as stack:
        stack.callback(sink.shutdown, socket.SHUT_WR)
        while data := source.recv(65536):
            sink.sendall(data)
