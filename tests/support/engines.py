"""Small sources for the engines, and a loopback server that serves a folder."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tenantry.render.request import Request

AWKWARD = ["yes", "n", "1e3", "004", "x: y", "a\n---\nkind: Secret", "", "\U0001f600 \u2028"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def manifest(name, data="{}", *, kind="ConfigMap", annotations="{}"):
    metadata = f"metadata:\n  name: {name}\n  annotations: {annotations}"
    return f"apiVersion: v1\nkind: {kind}\n{metadata}\ndata: {data}\n"


def chart_yaml(name, *dependencies):
    listed = ", ".join(f"{{version: 1.0.0, {entry}}}" for entry in dependencies)
    return f"apiVersion: v2\nname: {name}\nversion: 1.0.0\ndependencies: [{listed}]\n"


def request(source, engine, *, directory="", name="shop", spec=None, options=None, **fields):
    return Request(
        source=source,
        directory=directory,
        instance={"metadata": {"name": name}, "spec": spec},
        options={"type": engine, **(options or {})},
        **{"namespace": "default", **fields},
    )


def names(objects):
    return [obj["metadata"]["name"] for obj in objects]


@contextmanager
def serving(folder):
    """Gives its address, and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
