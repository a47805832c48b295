"""Where this machine gets its packages and whom it trusts, lent to a build as mounted files."""

import ast
import os
import ssl
import sys
from contextlib import suppress
from pathlib import Path

from tenantry.dev.node.commands import run
from tenantry.kube.problems import Transient

_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# Those that name no file of this machine.
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "retries")


async def debian_mirror() -> str | None:
    """None where the machine is not Debian, and debootstrap's own default must do."""
    with suppress(Transient, OSError):
        found = await run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian")
        return next((uri for uri in found.split() if uri.startswith("http")), None)
    return None


async def build_files(suite: str) -> dict[str, bytes]:
    """From a path in the build's containers to its content."""
    pip = await _pip_settings()
    lines = [f"{name} = {value}" for name, value in pip.items() if name in _PIP_SETTINGS]
    files = {"/etc/pip.conf": "\n".join(["[global]", f"cert = {_CA_BUNDLE}", *lines, ""])}
    if mirror := await debian_mirror():
        files["/etc/apt/sources.list"] = f"deb {mirror} {suite} main\n"
        proxies = await run("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
        files["/etc/apt/apt.conf.d/99proxy"] = proxies
    named = [pip.get("cert"), *map(os.environ.get, _CA_VARIABLES)]
    paths = {Path(p) for p in (*named, ssl.get_default_verify_paths().cafile, _CA_BUNDLE) if p}
    bundle = b"\n".join(path.read_bytes() for path in sorted(paths) if path.is_file())
    trust = {_CA_BUNDLE: bundle} if bundle else {}
    return {path: text.encode() for path, text in files.items()} | trust


async def _pip_settings() -> dict[str, str]:
    try:
        listed = await run(sys.executable, "-m", "pip", "config", "list")
    except Transient:  # Not every environment has pip.
        return {}
    entries = dict(line.split("=", 1) for line in listed.splitlines() if "=" in line)
    settings = {}
    for section in ("global.", "install.", ":env:."):
        for key in (key for key in entries if key.startswith(section)):
            name, value = key.removeprefix(section), ast.literal_eval(entries[key])
            if name.endswith("-url"):
                value = " ".join(url for url in value.split() if url.startswith("http"))
            if value:
                settings[name.removeprefix("default-")] = value
    return settings
