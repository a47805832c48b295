"""Real servers for template sources, on loopback: git, an OCI registry, a chart repository."""

import base64
import getpass
import gzip
import hashlib
import io
import ipaddress
import json
import os
import shutil
import socket
import ssl
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tenantry.programs.ports import LOOPBACK, free_port
from tests.support.waiting import eventually

USERNAME, PASSWORD = "reader", "open sesame"
LOGIN = {"username": USERNAME.encode(), "password": PASSWORD.encode()}
BASIC = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
_BCRYPT = "$2b$04$oXx8A5EodOYyycopRJz6ZOX8xiaIzimziy42.eu15.yQ8ltMYAF3y"
OCI = "application/vnd.oci.image"


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def tgz(files):
    """A value is text, bytes, or a tar type with its link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                content = b""
            content = content.encode() if isinstance(content, str) else content
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), 1, mtime=0)


def read_folder(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def debian_program(name, package):
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"needs Debian's {package} package")


def _folder(tmp_path, name):
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=tmp_path))


def _certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "tls.crt", folder / "tls.key"


@contextmanager
def http_server(answer, *, auth=False, certificate=None):
    """Yields its URL. `answer(request)` returns the status, the headers and the body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            if auth and self.headers["Authorization"] != BASIC:
                status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
            else:
                status, headers, body = answer(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def _daemon(argv, port, log):
    def listens():
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    with log.open("wb") as file, subprocess.Popen(argv, stdout=file, stderr=file) as process:
        try:
            eventually(listens)
            yield
        finally:
            process.kill()


class GitServer:
    url = ca = None

    def __init__(self, folder):
        self.path = folder / "repository"
        self.path.mkdir()
        self._env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        done = subprocess.run(argv, cwd=self.path, env=self._env, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, files):
        """On `main`, where they become the only files. A Path is a link's target."""
        self.git("rm", "-rf", "--ignore-unmatch", ".")
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all", "--force")
        self.git("commit", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")

    def answer(self, request):
        path, _, query = request.path.partition("?")
        env = self._env | {
            "GIT_PROJECT_ROOT": str(self.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", "") if self.modern else "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        sent = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        done = subprocess.run(["git", "http-backend"], input=sent, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body


@contextmanager
def git_server(tmp_path, *, auth=False, tls=False, modern=True):
    """`auth` asks for LOGIN. With `tls`, `.ca` signs it. Only a `modern` one speaks protocol 2."""
    folder = _folder(tmp_path, "git")
    server, certificate = GitServer(folder), tls and _certificate(folder)
    server.modern = modern
    with http_server(server.answer, auth=auth, certificate=certificate) as url:
        server.url, server.ca = f"{url}/repository", certificate and certificate[0].read_bytes()
        yield server


@contextmanager
def ssh_git_server(tmp_path):
    """`.credentials` lets a client in."""
    sshd, folder, port = (
        debian_program("sshd", "openssh-server"),
        _folder(tmp_path, "ssh"),
        free_port(),
    )
    for key in ("host", "client"):
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # root's sshd does not start without it
    server = GitServer(folder)
    server.url = f"ssh://{getpass.getuser()}@{LOOPBACK}:{port}{server.path}"
    server.credentials = {
        "identity": (folder / "client").read_bytes(),
        "known_hosts": f"[{LOOPBACK}]:{port} {(folder / 'host.pub').read_text()}".encode(),
    }
    options = [
        f"ListenAddress={LOOPBACK}:{port}",
        f"HostKey={folder}/host",
        f"AuthorizedKeysFile={folder}/client.pub",
        f"ForceCommand=git upload-pack {server.path}",
        "AuthenticationMethods=publickey",
        "StrictModes=no",
        "PidFile=none",
    ]
    argv = [sshd, "-De", "-f", os.devnull, *(f"-o{option}" for option in options)]
    with _daemon(argv, port, folder / "log"):
        yield server


class Registry:
    def __init__(self, address, storage, certificate):
        self.address, self.storage = address, storage
        self.ca = certificate and certificate[0].read_bytes()
        self._url = f"{'https' if certificate else 'http'}://{address}/v2"
        self._verify = str(certificate[0]) if certificate else True

    def push_image(self, name_and_tag, *layers):
        """Each layer maps paths, as in the image, to what `tgz` takes. Returns the reference."""
        self.push_manifest(name_and_tag, self.image(name_and_tag.partition(":")[0], *layers))
        return f"{self.address}/{name_and_tag}"

    def push_chart(self, folder, files):
        """Returns the `repo` that holds it."""
        chart, archive = _package(files)
        name, helm = f"{folder}/{chart['name']}", "application/vnd.cncf.helm"
        manifest = self._manifest(
            self._blob(name, json.dumps(chart).encode(), f"{helm}.config.v1+json"),
            [self._blob(name, archive, f"{helm}.chart.content.v1.tar+gzip")],
        )
        self.push_manifest(f"{name}:{chart['version'].replace('+', '_')}", manifest)
        return f"oci://{self.address}/{folder}"

    def image(self, name, *layers):
        return self._manifest(
            self._blob(name, b"{}", f"{OCI}.config.v1+json"),
            [self._blob(name, tgz(layer), f"{OCI}.layer.v1.tar+gzip") for layer in layers],
        )

    def push_manifest(self, name_and_tag, manifest):
        name, _, tag = name_and_tag.partition(":")
        content, kind = json.dumps(manifest).encode(), manifest["mediaType"]
        self._send("PUT", f"{self._url}/{name}/manifests/{tag or 'latest'}", content, kind)
        return {"mediaType": kind, "digest": sha256(content), "size": len(content)}

    def _manifest(self, config, layers):
        kind = f"{OCI}.manifest.v1+json"
        return {"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers}

    def _blob(self, name, content, kind):
        upload = self._send("POST", f"{self._url}/{name}/blobs/uploads/").headers["Location"]
        self._send("PUT", f"{upload}&digest={sha256(content)}", content)
        return {"mediaType": kind, "digest": sha256(content), "size": len(content)}

    def _send(self, method, url, content=b"", kind="application/octet-stream"):
        headers = {"Content-Type": kind, "Authorization": BASIC}
        response = requests.request(method, url, data=content, headers=headers, verify=self._verify)
        assert response.ok, response.text
        return response


@contextmanager
def registry(tmp_path, *, auth=False, tls=False):
    program = debian_program("docker-registry", "docker-registry")
    folder, port = _folder(tmp_path, "registry"), free_port()
    address, certificate = f"{LOOPBACK}:{port}", tls and _certificate(folder)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": address},
    }
    if certificate:
        config["http"]["tls"] = {"certificate": str(certificate[0]), "key": str(certificate[1])}
    if auth:
        (folder / "htpasswd").write_text(f"{USERNAME}:{_BCRYPT}\n")
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with _daemon([program, "serve", folder / "config.yaml"], port, folder / "log"):
        yield Registry(address, folder / "storage", certificate)


def _package(files):
    chart = yaml.load(files["Chart.yaml"], yaml.BaseLoader)
    return chart, tgz({f"{chart['name']}/{path}": content for path, content in files.items()})


class ChartRepository:
    url = ca = None

    def __init__(self):
        self.entries, self.archives, self.statuses = {}, {}, []

    def publish(self, files):
        """`files` has Chart.yaml at its top. Returns the chart's entry in the index."""
        chart, archive = _package(files)
        path = f"{chart['name']}-{chart['version']}.tgz"
        entry = chart | {"urls": [path], "digest": sha256(archive).removeprefix("sha256:")}
        others = [e for e in self.entries.get(chart["name"], []) if e["urls"] != [path]]
        self.archives[path], self.entries[chart["name"]] = archive, [*others, entry]
        return entry

    def answer(self, request):
        index = yaml.safe_dump({"apiVersion": "v1", "entries": self.entries}).encode()
        body = (self.archives | {"index.yaml": index}).get(request.path.removeprefix("/charts/"))
        headers = {"ETag": f'"{sha256(body or b"")}"'}
        status = 200 if body else 404
        if request.headers["If-None-Match"] == headers["ETag"]:
            status = 304
        elif body == index and "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(index), "gzip"
        self.statuses.append(status)
        return status, headers, body if status == 200 else b""


@contextmanager
def chart_repository(tmp_path, *, auth=False, tls=False):
    server, certificate = ChartRepository(), tls and _certificate(_folder(tmp_path, "charts"))
    with http_server(server.answer, auth=auth, certificate=certificate) as url:
        server.url, server.ca = f"{url}/charts", certificate and certificate[0].read_bytes()
        yield server
