"""Reads and writes objects without kubectl, whose start costs many times what a request does."""

import http.client
import json
import threading
import time
from contextlib import nullcontext
from urllib.parse import urlencode, urlsplit

from tenantry.kube.objects import Key
from tenantry.kube.rest import connection
from tenantry.kube.rest.discovery import AGGREGATED, resources_in

_TRIES = 50
_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def kind_of(obj):
    """With the object's own version."""
    return f"{obj['kind']}/{obj['apiVersion']}"


def _strictly(path, options):
    return f"{path}?{urlencode({'fieldValidation': 'Strict', **options})}"


class Api:
    """A `kind` is any name that kubectl takes. A failure is an assertion, as kubectl's is."""

    def __init__(self, kubeconfig, network=nullcontext, *, keep_alive=False, token=None):
        self._proof = {"Authorization": f"Bearer {token}"} if token else {}
        self._kubeconfig = kubeconfig
        self._network = network
        self._keep_alive = keep_alive
        self._resources = {}
        self._open = threading.local()

    def get(self, kind, name, namespace="default"):
        return self.request("GET", self._path(kind, name, namespace))

    def list(self, kind, namespace="", *, metadata_only=False, **selectors):
        """In all namespaces, unless one is named."""
        path = f"{self.resource(kind).collection_path(namespace)}?{urlencode(selectors)}"
        listing = self.request("GET", path, accept=_METADATA if metadata_only else _JSON)
        assert listing, f"GET {path}: not found"
        return listing["items"] or []

    def create(self, obj, **options):
        path = self.resource_of(obj).collection_path(obj["metadata"].get("namespace", "default"))
        created = self.request("POST", _strictly(path, options), obj)
        assert created, f"POST {path}: not found"
        return created

    def patch(self, kind, name, patch, namespace="default", subresource="", **options):
        path = _strictly(f"{self._path(kind, name, namespace)}/{subresource}".rstrip("/"), options)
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

    def resource_of(self, obj):
        return self.resource(kind_of(obj))

    def forget_kinds(self):
        self._resources = {}

    def request(self, method, path, body=None, *, accept=_JSON, content_type=_JSON):
        """None for what is not found."""
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "tests"}
        request = (method, path, None if body is None else json.dumps(body), headers | self._proof)
        try:
            status, text = self._send_patiently(request)
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(f"{method} {path}: {error!r}") from None
        assert status < 300 or status == 404, f"{method} {path}: {status} {text.decode()}"
        return None if status == 404 else json.loads(text)

    def _send_patiently(self, request):
        for _ in range(_TRIES):
            try:
                status, text = self._send(request)
            except OSError:
                if not self._keep_alive:
                    raise
                status, text = self._send(request)  # The server had closed the idle connection.
            if status != http.HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(0.2)  # As a server says while it fills its cache. kubectl tries again too.
        return status, text

    def _send(self, request):
        kubeconfig = self._kubeconfig.read_bytes()
        if getattr(self._open, "kubeconfig", None) != kubeconfig:
            server = connection.from_inline(kubeconfig, source="kubeconfig")
            address = urlsplit(server.server).netloc
            self._open.line = http.client.HTTPSConnection(address, context=server.tls, timeout=60)
            self._open.kubeconfig = kubeconfig
        line, is_reusable = self._open.line, False
        try:
            if not line.sock:
                with self._network():
                    line.connect()
            line.request(*request)
            response = line.getresponse()
            text, is_reusable = response.read(), self._keep_alive
            return response.status, text
        finally:
            if not is_reusable:
                line.close()

    def _path(self, kind, name, namespace):
        return self.resource(kind).path(Key(namespace, name))

    def _discover(self):
        found = {}
        for root in ("/api", "/apis"):
            for resource, entry in resources_in(self.request("GET", root, accept=AGGREGATED)):
                for name in (resource.plural, resource.kind.lower(), *entry.get("shortNames", [])):
                    found.setdefault(f"{name}/{resource.api_version}", resource)
                    found.setdefault(name, resource)
                    found.setdefault(f"{name}.{resource.group}", resource)
        self._resources |= found
