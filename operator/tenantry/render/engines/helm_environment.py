"""What Helm may see: a home of its own, and a cluster only where `lookup` has limited rights."""

import os
from pathlib import Path

from tenantry.programs.files import write_private
from tenantry.render.request import Lookup

_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


def private_environment(home: Path) -> dict[str, str]:
    folders = ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "PLUGINS")
    return {
        "HOME": str(home),
        "TMPDIR": str(home),
        "HELM_NO_PLUGINS": "1",
        **{f"HELM_{name}": str(home / name.lower()) for name in folders},
    }


def network_environment() -> dict[str, str]:
    """The proxies and authorities with which this machine reaches a chart repository."""
    return {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}


async def connect(lookup: Lookup, home: Path) -> dict[str, str]:
    """Never our own kubeconfig: Helm would keep its groups, and run its plugin with no home."""
    kubeconfig = lookup.kubeconfig
    if lookup.host and lookup.impersonate:
        kubeconfig = await lookup.host.kubeconfig_as(lookup.impersonate)
    assert kubeconfig
    write_private(own := home / "kubeconfig", kubeconfig)
    return {"KUBECONFIG": str(own)}
