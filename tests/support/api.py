"""Reads an object without kubectl, whose start costs ten times as much. Tests poll a lot."""

import json
import urllib.request

from tenantry.kube import connection
from tenantry.kube.discovery import AGGREGATED, resources_in
from tenantry.kube.objects import Key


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
            for resource, entry in resources_in(self._fetch(root, AGGREGATED)):
                for name in (resource.plural, resource.kind.lower(), *entry.get("shortNames", [])):
                    found.setdefault(name, resource)
                    found.setdefault(f"{name}.{resource.group}", resource)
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
