"""Images made of installed programs, which stand in for those that a registry would serve."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import namespaces
from tenantry.dev.node.commands import run
from tenantry.dev.node.layout import packaged
from tenantry.kube.objects import digest
from tenantry.programs import packages
from tenantry.programs.machine import architecture

_FORMAT_VERSION = 1
# The tags that Kubernetes 1.34 names, whatever versions are installed.
_ETCD_TAG, _COREDNS_TAG = "3.6.5-0", "v1.12.1"
_REGISTRIES = ("registry.k8s.io", "localhost")
# conda-forge's Kubernetes programs use no library, yet need the loader.
_LOADERS = (Path("/lib64/ld-linux-x86-64.so.2"), Path("/lib/ld-linux-aarch64.so.1"))


@dataclass(frozen=True)
class Image:
    tags: Sequence[str]
    archive: Path
    """Its name changes with its content."""


@dataclass(frozen=True)
class _Recipe:
    tags: Sequence[str]
    files: Mapping[str, Path]
    command: Sequence[str]
    links: Mapping[str, str] = field(default_factory=dict)
    entrypoint: Sequence[str] = ()


def image_cache() -> Path:
    path = packages.cache_folder() / "images"
    path.mkdir(parents=True, exist_ok=True)
    return path


def stand_ins() -> list[Image]:
    busybox = {"bin/busybox": Path(str(shutil.which("busybox")))}
    applets = subprocess.check_output(["busybox", "--list"], text=True).split()
    links = {f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"}
    etcd = _upstream(packages.ETCD, _ETCD_TAG, "etcd", "etcdctl")
    # Its shell is off the PATH, since the real image has none.
    etcdutl = {
        "usr/local/bin/etcdutl": packaged("etcdutl"),
        "usr/local/libexec/sh": busybox["bin/busybox"],
    }
    recipes = [
        _Recipe(["localhost/pause:dev"], busybox, ["busybox", "sleep", str(2**31 - 1)]),
        _Recipe(
            ["localhost/busybox:dev", "docker.io/library/busybox:stable"], busybox, ["sh"], links
        ),
        replace(etcd, files={**etcd.files, **etcdutl}),
        replace(
            _upstream(packages.COREDNS, _COREDNS_TAG, "coredns"),
            tags=[f"{registry}/coredns/coredns:{_COREDNS_TAG}" for registry in _REGISTRIES],
            entrypoint=["coredns"],
            command=[],
        ),
    ]
    return [*map(_build, recipes), *control_plane(packages.KUBERNETES_VERSION)]


def control_plane(version: str) -> list[Image]:
    """Of a version whose programs are installed."""
    server = packages.kubernetes_server(version)
    plain = (_upstream(server, version, n) for n in ("kube-controller-manager", "kube-scheduler"))
    return [_api_server(version), *map(_build, plain), kube_proxy(version)]


def _api_server(version: str) -> Image:
    """Behind a script that makes up for the age of the stand-in for etcd."""
    recipe = _upstream(packages.kubernetes_server(version), version, "kube-apiserver")
    files = {
        **recipe.files,
        "usr/local/bin/kube-apiserver": packaged("kube-apiserver"),
        "usr/local/libexec/kube-apiserver": recipe.files["usr/local/bin/kube-apiserver"],
        "usr/local/libexec/sh": Path(str(shutil.which("busybox"))),
    }
    return _build(replace(recipe, files=files))


def kube_proxy(version: str) -> Image:
    """With the machine's iptables, and behind a script that spares the machine's settings."""
    recipe = _upstream(packages.kubernetes_server(version), version, "kube-proxy")
    iptables = Path(str(shutil.which("iptables"))).resolve()
    extensions = sorted(Path("/usr/lib").glob("*/xtables/*.so"))
    linked = subprocess.check_output(["ldd", iptables, *extensions], text=True)
    libraries = [*extensions, *map(Path, sorted(set(re.findall(r"=> (/\S+)", linked))))]
    files = {
        **recipe.files,
        **{str(path.relative_to("/")): path for path in libraries},
        "bin/busybox": Path(str(shutil.which("busybox"))),
        "bin/xtables": iptables,
        "usr/local/bin/kube-proxy": packaged("kube-proxy"),
        "usr/local/libexec/kube-proxy": recipe.files["usr/local/bin/kube-proxy"],
    }
    tools = (f"ip{six}tables{verb}" for six in ("", "6") for verb in ("", "-save", "-restore"))
    return _build(replace(recipe, files=files, links={f"bin/{tool}": "xtables" for tool in tools}))


async def load(folder: DevFolder, image: Image) -> None:
    """Import it into the running node, unless it is there."""
    ctr = (*namespaces.launcher(folder, mounts=True), "ctr", "--namespace=k8s.io", "images")
    receipt = folder.node / "imported" / digest(image.tags)
    present = set(image.tags) <= set((await run(*ctr, "list", "--quiet")).split())
    if not (present and receipt.exists() and receipt.read_text() == image.archive.name):
        await run(*ctr, "import", image.archive.resolve(), what=f"importing {image.tags[0]}")
        receipt.parent.mkdir(exist_ok=True)
        receipt.write_text(image.archive.name)


def _upstream(package: packages.Package, tag: str, name: str, *others: str) -> _Recipe:
    files = {f"usr/local/bin/{program}": package.bin / program for program in (name, *others)}
    files |= {str(path.relative_to("/")): path for path in _LOADERS if path.exists()}
    return _Recipe([f"{registry}/{name}:{tag}" for registry in _REGISTRIES], files, [name])


def _build(recipe: _Recipe) -> Image:
    stamps = [(path.stat().st_size, path.stat().st_mtime) for path in recipe.files.values()]
    archive = image_cache() / f"{digest([_FORMAT_VERSION, repr(recipe), stamps])}.tar"
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            _write_archive(recipe, Path(scratch)).replace(archive)
    return Image(recipe.tags, archive)


def _write_archive(recipe: _Recipe, scratch: Path) -> Path:
    """In the format of `docker save`, with one layer."""
    layer, archive = scratch / "layer.tar", scratch / "image.tar"
    with layer.open("w+b") as file:
        _write_layer(recipe, file)
        file.seek(0)
        layer_id = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    documents = {
        "manifest.json": [
            {"Config": "config.json", "RepoTags": recipe.tags, "Layers": [layer.name]}
        ],
        "config.json": {
            "os": "linux",
            "architecture": architecture(),
            "config": {
                "Env": ["PATH=/usr/local/bin:/bin"],
                "Entrypoint": recipe.entrypoint,
                "Cmd": recipe.command,
            },
            "rootfs": {"type": "layers", "diff_ids": [layer_id]},
        },
    }
    with tarfile.open(archive, "w") as tar:
        tar.add(layer, layer.name)
        for name, document in documents.items():
            content = json.dumps(document).encode()
            tar.addfile(_entry(name, size=len(content)), io.BytesIO(content))
    return archive


def _write_layer(recipe: _Recipe, file: IO[bytes]) -> None:
    folders = {str(parent) for name in recipe.files for parent in Path(name).parents[:-1]}
    with tarfile.open(fileobj=file, mode="w") as tar:
        tar.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        for name in sorted(folders):
            tar.addfile(_entry(name, type=tarfile.DIRTYPE))
        for name, path in recipe.files.items():
            with path.open("rb") as content:
                tar.addfile(_entry(name, size=path.stat().st_size), content)
        for name, target in recipe.links.items():
            tar.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=target))


def _entry(name: str, **fields: object) -> tarfile.TarInfo:
    """Root's, and open to every user."""
    entry = tarfile.TarInfo(name)
    for attribute, value in {"mode": 0o755, **fields}.items():
        setattr(entry, attribute, value)
    return entry
