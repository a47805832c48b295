"""The conda-forge packages that hold the programs, each installed once per user and version."""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from tenantry.kube.problems import NeedsChange, Transient

KUBERNETES_VERSION = "v1.34.3"
EXIT_NO_SUCH_VERSION = 3
_FETCH_TIMEOUT = 20 * 60


def cache_folder() -> Path:
    return user_cache_path("tenantry")


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def prefix(self) -> Path:
        return cache_folder() / "programs" / f"{self.name}-{self.version}"

    @property
    def bin(self) -> Path:
        return self.prefix / "bin"

    @property
    def receipt(self) -> Path:
        """Written last, so that an interrupted installation does not pass for a whole one."""
        return self.prefix / ".installed"

    @property
    def installed(self) -> bool:
        return self.receipt.exists()


def kubernetes_server(version: str) -> Package:
    return Package("kubernetes-server", version.removeprefix("v"))


ETCD = Package("etcd", "3.4.16")
COREDNS = Package("coredns", "1.8.4")
KUBECTL = Package("kubernetes-client", KUBERNETES_VERSION.removeprefix("v"))
TRAEFIK = Package("traefik", "3.7.1")
HELM = Package("kubernetes-helm", "4.2.0")


async def install(package: Package, *, show_progress: bool = False) -> None:
    """In a process of its own, which can be stopped and takes the channel's index with it."""
    if package.installed:
        return
    fetch = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "tenantry.programs.fetch", package.name, package.version),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=None if show_progress else asyncio.subprocess.DEVNULL,
    )
    try:
        async with asyncio.timeout(_FETCH_TIMEOUT):
            cause = (await fetch.communicate())[0].decode().strip()
    except TimeoutError:
        cause = "the download takes too long"
    finally:
        if fetch.returncode is None:
            fetch.kill()
            await fetch.wait()
    if fetch.returncode == EXIT_NO_SUCH_VERSION:
        raise NeedsChange("VersionUnavailable", cause)
    if not package.installed:
        raise Transient("FetchFailed", f"cannot fetch {package} from conda-forge: {cause}")
