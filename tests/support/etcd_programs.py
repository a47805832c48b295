"""The releases of etcd that the tests run: conda-forge's 3.4, and 3.5 from Debian 13."""

import asyncio
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from tenantry.programs import packages

RELEASES = ("3.4", "3.5")
_SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def etcd_program(release, name="etcd"):
    """Both have etcdctl too, and 3.5 has etcdutl."""
    if release == "3.4":
        with ThreadPoolExecutor() as thread:  # The caller may be on an event loop.
            thread.submit(asyncio.run, packages.install(packages.ETCD)).result()
        return packages.ETCD.bin / name
    folder = packages.cache_folder() / "programs" / f"etcd-{_SUITE}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _unpack(Path(scratch)).replace(folder)
    return folder / name


def _unpack(scratch):
    """From the mirror that apt is set to use, with lists of its own: nothing is installed."""

    def run(*command):
        return subprocess.check_output(command, cwd=scratch, text=True)

    listing = ("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)")
    known = run(*listing, "Component: main").split()
    mirror = next((uri for uri in known if uri.rstrip("/").endswith("/debian")), None)
    assert mirror, "etcd 3.5 comes from Debian's archive, which is not among apt's sources"
    (scratch / "sources").write_text(f"deb [signed-by={_KEYRING}] {mirror} {_SUITE} main\n")
    (scratch / "lists").mkdir()
    options = {
        "Dir::Etc::SourceList": scratch / "sources",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch,
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",
    }
    apt = ("apt-get", "--quiet", *(f"--option={name}={value}" for name, value in options.items()))
    run(*apt, "update")
    run(*apt, "download", "etcd-server", "etcd-client")
    for package in scratch.glob("*.deb"):
        run("dpkg-deb", "--extract", package, "files")
    return scratch / "files/usr/bin"
