"""Reads an object without kubectl, whose start costs ten times as much. Tests poll a lot."""

import json
import urllib.request

from tenantry.kube import connection
from tenantry.kube.discovery import AGGREGATED
from tenantry.kube.objects import Key, Resource


class Reader:
    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig
        self._resources = {}

    def get(self, kind, name, namespace):
        """`kind` is any name that kubectl takes. A failure is an assertion, as kubectl's is."""
        if (kind := kind.lower()) not in self._resources:
            self._discover()
        assert kind in self._resources, f"the server has no kind {kind}"
        return self._fetch(self._resources[kind].path(Key(namespace, name)))

    def _discover(self):
        found = {}
        for root in ("/api", "/apis"):
            for group in self._fetch(root, AGGREGATED)["items"]:
                for name, resource in _names_in(group):
                    found.setdefault(name, resource)
        self._resources |= found

    def _fetch(self, path, accept="application/json"):
        server = connection.from_inline(self._kubeconfig.read_bytes(), source="kubeconfig")
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=server.tls)
        )
        request = urllib.request.Request(server.server + path, headers={"Accept": accept})
        try:
            with opener.open(request, timeout=60) as response:
                return json.load(response)
        except OSError as error:
            assert getattr(error, "code", None) == 404, f"GET {path}: {error}"
            return None


def _names_in(group):
    group_name = group["metadata"].get("name", "")
    for version in group.get("versions", []):
        api_version = f"{group_name}/{version['version']}".lstrip("/")
        for served in version.get("resources", []):
            kind, plural = served.get("responseKind", {}).get("kind", ""), served["resource"]
            resource = Resource(api_version, kind, plural, served["scope"] == "Namespaced")
            for name in (plural, kind.lower(), *served.get("shortNames", [])):
                yield name, resource
                yield f"{name}.{group_name}", resource
