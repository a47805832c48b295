"""One cluster as a scenario uses it. Nothing here tells whether it is the host or the tenant."""

import asyncio
import http.client
import json
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import aiohttp

from tenantry.kube import yaml
from tenantry.kube.conditions import is_true
from tenantry.kube.objects import Key, dig
from tenantry.kube.rest import connection
from tenantry.kube.rest.tls import tls_context
from tenantry.programs.packages import KUBECTL
from tests.parity.objects import container, pod
from tests.support.api import Api, kind_of
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually

PATIENCE = 90
_PATCHES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
_STDOUT, _STDERR = 1, 2


class Refusal(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code} {message}")
        self.code, self.message = code, message


def refusal(request, *args, **options):
    """What the server says against it."""
    try:
        request(*args, **options)
    except Refusal as refused:
        return str(refused)
    raise AssertionError(f"not refused: {args}")


def wait(check):
    return eventually(check, PATIENCE)


def settles(look, expected):
    def check():
        assert (seen := look()) == expected, f"{seen!r} is still not {expected!r}"
        return True

    wait(check)
    return expected


@dataclass(frozen=True)
class Reply:
    code: int
    text: str
    warnings: list[str]


class Cluster:
    """For threads that are in the node's network."""

    def __init__(self, kubeconfig, python_image):
        self.kubectl = Kubectl(kubeconfig)
        self.kinds = Api(kubeconfig)
        self.python_image = python_image
        self.admin = connection.from_inline(kubeconfig.read_bytes(), source="kubeconfig")
        [named] = yaml.load(kubeconfig.read_text(), source="kubeconfig")["clusters"]
        self._nobody = tls_context(named["cluster"], {})
        self._thread = threading.local()

    def connect(self, tls=None):
        address, tls = urlsplit(self.admin.server).netloc, tls or self.admin.tls
        return http.client.HTTPSConnection(address, context=tls, timeout=PATIENCE * 2)

    def send(self, method, path, body, headers):
        """A request with a token goes without the administrator's certificate."""
        has_token = "Authorization" in headers
        line = None if has_token else getattr(self._thread, "line", None)
        # The server closes a connection that has been idle for long.
        if not line or time.monotonic() - self._thread.used > 30:
            line = self.connect(self._nobody if has_token else None)
        self._thread.line = None
        line.request(method, path, None if body is None else json.dumps(body), headers)
        response = line.getresponse()
        text = response.read().decode()
        self._thread.line, self._thread.used = None if has_token else line, time.monotonic()
        return Reply(response.status, text, response.headers.get_all("Warning", []))


class Side:
    """A cluster and a fresh namespace, which has the same name on both sides."""

    def __init__(self, cluster, namespace, labels):
        self.namespace = namespace
        self.python_image = cluster.python_image
        self.warnings = set()
        self._cluster = cluster
        self._labels = labels
        self._made = []
        self._others = []

    def __enter__(self):
        metadata = {"name": self.namespace, "labels": self._labels}
        self.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        wait(lambda: self.get("serviceaccount", "default"))
        return self

    def __exit__(self, *error):
        """Deleting a namespace costs more than most scenarios, so that is left to the end."""
        for other in self._others:
            other.__exit__(*error)
        for path in reversed(self._made):
            self._cluster.send("DELETE", path, {"propagationPolicy": "Background"}, {})

    def neighbour(self, **labels):
        other = Side(self._cluster, f"{self.namespace}-{len(self._others)}", self._labels | labels)
        other.warnings = self.warnings
        self._others.append(other)
        return other.__enter__()

    def within(self, namespace):
        """For looking into one that is there already."""
        return Side(self._cluster, namespace, {})

    def attempt(self, method, path, body=None, headers=None, **query):
        headers = {"Content-Type": "application/json", "User-Agent": "parity", **(headers or {})}
        reply = self._cluster.send(method, f"{path}?{urlencode(query)}", body, headers)
        if method != "GET":
            self.warnings.update(reply.warnings)
        return reply

    def text(self, method, path, body=None, headers=None, **query):
        reply = self.attempt(method, path, body, headers, **query)
        if reply.code >= 400:
            message = reply.text
            with suppress(ValueError, KeyError):
                message = json.loads(message)["message"]
            raise Refusal(reply.code, message)
        return reply.text

    def call(self, *request, **query):
        return json.loads(self.text(*request, **query))

    def path(self, kind, name=None, subresource=None):
        resource = self._cluster.kinds.resource(kind)
        if not name:
            return resource.collection_path(self.namespace)
        return "/".join(filter(None, [resource.path(Key(self.namespace, name)), subresource]))

    def create(self, *objects, **query):
        """Returns the last."""
        for obj in objects:
            made = self.call("POST", self.path(kind_of(obj)), obj, **query)
            if name := dig(made, "metadata", "name"):
                self._made.append(self.path(kind_of(obj), name))
        return made

    def get(self, kind, name, subresource=None):
        try:
            return self.call("GET", self.path(kind, name, subresource))
        except Refusal as refused:
            if refused.code != http.HTTPStatus.NOT_FOUND:
                raise
            return None

    def list(self, kind, labels="", **query):
        return self.call("GET", self.path(kind), labelSelector=labels, **query)["items"]

    def names(self, kind, labels="", **query):
        return [obj["metadata"]["name"] for obj in self.list(kind, labels, **query)]

    def patch(self, kind, name, patch, subresource=None, how="merge", **query):
        headers = {"Content-Type": _PATCHES[how]}
        return self.call("PATCH", self.path(kind, name, subresource), patch, headers, **query)

    def delete(self, kind, name, **options):
        return self.call("DELETE", self.path(kind, name), options)

    def until(self, kind, name, holds):
        return self._follow(kind, name, lambda found: found and holds(found))

    def until_status(self, kind, name, **fields):
        def holds(obj):
            status = obj.get("status", {})
            generation = obj["metadata"].get("generation")
            is_current = kind == "pod" or status.get("observedGeneration", generation) == generation
            return is_current and fields.items() <= status.items()

        return self.until(kind, name, holds)

    def until_true(self, kind, name, condition):
        return self.until(kind, name, lambda obj: is_true(obj, condition))

    def until_gone(self, kind, name):
        return self._follow(kind, name, lambda found: found is None) is None

    def _follow(self, kind, name, holds):
        """By a watch, since polling would take the cores from what it waits for."""
        query = {"fieldSelector": f"metadata.name={name}"}
        listing = self.call("GET", self.path(kind), **query)
        if holds(found := next(iter(listing["items"]), None)):
            return found
        query |= {"resourceVersion": listing["metadata"]["resourceVersion"], "watch": 1}
        path = f"{self.path(kind)}?{urlencode(query)}&timeoutSeconds={PATIENCE}"
        with closing(self._cluster.connect()) as line:
            line.request("GET", path)
            for event in map(json.loads, line.getresponse()):
                assert event.get("type", "ERROR") != "ERROR", event
                if holds(found := None if event["type"] == "DELETED" else event["object"]):
                    return found
        raise AssertionError(f"waited in vain for {kind} {name}: {found and found.get('status')}")

    def ready(self, name):
        return self.until_true("pod", name, "Ready")

    def start(self, *pods):
        """Returns the last, once all are Ready."""
        self.create(*pods)
        return [self.ready(each["metadata"]["name"]) for each in pods][-1]

    def ended(self, name):
        return self.until("pod", name, lambda p: p["status"]["phase"] in ("Succeeded", "Failed"))

    def logs(self, name, **query):
        return self.text("GET", self.path("pod", name, "log"), **query)

    def output(self, main, **spec):
        """The lines that a container, or a script, prints in a pod of its own."""
        main = container(main) if isinstance(main, str) else main
        name = f"run-{len(self._made)}"
        self.create(pod(name, main, restartPolicy="Never", **spec))
        assert self.ended(name)["status"]["phase"] == "Succeeded", self.logs(name)
        return self.logs(name).splitlines()

    def sh(self, name, script, container="main"):
        """Both streams, over kubectl's protocol but without the cost of its start."""
        admin = self._cluster.admin
        query = [("command", word) for word in ("sh", "-c", script)]
        query += [("container", container), ("stdout", "true"), ("stderr", "true")]
        url = f"{admin.server}{self.path('pod', name, 'exec')}?{urlencode(query)}"

        async def read():
            async with (
                asyncio.timeout(PATIENCE),
                aiohttp.ClientSession() as session,
                session.ws_connect(url, ssl=admin.tls, protocols=["v5.channel.k8s.io"]) as stream,
            ):
                frames = [message.data async for message in stream]
            return b"".join(f[1:] for f in frames if f and f[0] in (_STDOUT, _STDERR))

        return asyncio.run(read()).decode().strip()

    def fetch(self, name, host, port=80):
        """The page that `host` serves to the pod `name`, as soon as it serves one."""
        request = (
            rf"printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 2 {host} {port} 2>/dev/null | tail -n 1"
        )
        return wait(lambda: self.sh(name, request))

    def connections(self, name, **targets):
        """Whether the pod `name` gets through to each "address port"."""
        tries = [
            f"(nc -w 2 {to} -e true 2>/dev/null && echo {label}) &" for label, to in targets.items()
        ]
        reached = self.sh(name, " ".join([*tries, "wait"])).split()
        return {label: "open" if label in reached else "closed" for label in targets}

    def events(self, name, *reasons):
        """Waits for one of each reason about the object."""

        def check():
            listed = self.list("events", fieldSelector=f"involvedObject.name={name}")
            found = {event["reason"]: event for event in listed}
            assert found.keys() >= set(reasons), f"events of {name}: {[*found]}"
            return [found[reason] for reason in reasons]

        return wait(check)

    def kubectl(self, *args, stdin=None):
        return self._cluster.kubectl("-n", self.namespace, *args, stdin=stdin)

    def try_kubectl(self, *args, stdin=None):
        result = self._cluster.kubectl.attempt("-n", self.namespace, *args, stdin=stdin)
        return result.returncode, result.stdout, result.stderr

    def kubectl_command(self, *args):
        return [
            KUBECTL.bin / "kubectl",
            f"--kubeconfig={self._cluster.kubectl.kubeconfig}",
            "-n",
            self.namespace,
            *args,
        ]
