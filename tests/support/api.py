"""Reads and writes objects without kubectl, whose start costs many times what a request does."""

import http.client
import json
import threading
from urllib.parse import urlencode, urlsplit

from tenantry.kube import connection
from tenantry.kube.discovery import AGGREGATED, resources_in
from tenantry.kube.objects import Key

_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Api:
    """A `kind` is any name that kubectl takes. A failure is an assertion, as kubectl's is."""

    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig
        self._resources = {}
        self._open = threading.local()

    def get(self, kind, name, namespace="default"):
        return self.request("GET", self._path(kind, name, namespace))

    def list(self, kind, namespace="", *, metadata_only=False, **selectors):
        """In all namespaces, unless one is named."""
        path = f"{self.resource(kind).collection_path(namespace)}?{urlencode(selectors)}"
        listing = self.request("GET", path, accept=_METADATA if metadata_only else _JSON)
        return (listing or {}).get("items") or []

    def create(self, obj):
        group = obj["apiVersion"].rpartition("/")[0]
        resource = self.resource(f"{obj['kind']}.{group}")
        path = resource.collection_path(obj["metadata"].get("namespace", "default"))
        created = self.request("POST", f"{path}?fieldValidation=Strict", obj)
        assert created, f"POST {path}: not found"
        return created

    def patch(self, kind, name, patch, namespace="default"):
        path = self._path(kind, name, namespace)
        return self.request("PATCH", path, patch, content_type="application/merge-patch+json")

    def delete(self, kind, name, namespace="default"):
        """Does not wait."""
        options = {"propagationPolicy": "Background"}
        return self.request("DELETE", self._path(kind, name, namespace), options)

    def resource(self, kind):
        if (kind := kind.lower()) not in self._resources:
            self._discover()
        assert kind in self._resources, f"the server has no kind {kind}"
        return self._resources[kind]

    def forget_kinds(self):
        self._resources = {}

    def request(self, method, path, body=None, *, accept=_JSON, content_type=_JSON):
        """None for what is not found."""
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "tests"}
        request = (method, path, None if body is None else json.dumps(body), headers)
        try:
            try:
                status, text = self._send(request)
            except OSError:
                status, text = self._send(request)  # The server had closed the idle connection.
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(f"{method} {path}: {error!r}") from None
        assert status < 300 or status == 404, f"{method} {path}: {status} {text.decode()}"
        return None if status == 404 else json.loads(text)

    def _send(self, request):
        kubeconfig = self._kubeconfig.read_bytes()
        if getattr(self._open, "kubeconfig", None) != kubeconfig:
            server = connection.from_inline(kubeconfig, source="kubeconfig")
            address = urlsplit(server.server).netloc
            self._open.line = http.client.HTTPSConnection(address, context=server.tls, timeout=60)
            self._open.kubeconfig = kubeconfig
        try:
            self._open.line.request(*request)
            response = self._open.line.getresponse()
            return response.status, response.read()
        except BaseException:
            self._open.line.close()
            raise

    def _path(self, kind, name, namespace):
        return self.resource(kind).path(Key(namespace, name))

    def _discover(self):
        found = {}
        for root in ("/api", "/apis"):
            for resource, entry in resources_in(self.request("GET", root, accept=AGGREGATED)):
                for name in (resource.plural, resource.kind.lower(), *entry.get("shortNames", [])):
                    found.setdefault(name, resource)
                    found.setdefault(f"{name}.{resource.group}", resource)
        self._resources |= found
