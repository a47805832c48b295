"""Imports kubernetes-asyncio without its 900 generated modules, which would take 30 MiB.

We use it only to find a pod's API server. Whoever asks it for more gets the whole library.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_LIBRARY = "kubernetes_asyncio"
# What its loader and kopf ask of `client`, and where each is defined.
_NEEDED = {
    "Configuration": "configuration",
    "ApiClient": "api_client",
    "V1ObjectMeta": "models.v1_object_meta",
    "V1OwnerReference": "models.v1_owner_reference",
}


def import_leanly() -> None:
    """Call it before anything imports the library or kopf; afterwards it does nothing."""
    if _LIBRARY in sys.modules:
        return
    client = f"{_LIBRARY}.client"
    for package in (_LIBRARY, client, f"{client}.models"):
        _defer(package)
    for name, module in _NEEDED.items():
        setattr(sys.modules[client], name, getattr(import_module(f"{client}.{module}"), name))


def _defer(name: str) -> None:
    """The package's `__init__` runs only once somebody wants one of its names."""
    spec = find_spec(name)
    assert spec
    package = sys.modules[name] = module_from_spec(spec)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)

    def missing(attribute: str) -> Any:
        if find_spec(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        del vars(package)["__getattr__"]
        assert spec.loader
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = missing
