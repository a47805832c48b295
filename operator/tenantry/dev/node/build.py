"""The operator's image: the project's own Dockerfile, built by buildah with no registry."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from tenantry.dev.node import sources
from tenantry.dev.node.checkout import Checkout
from tenantry.dev.node.commands import run
from tenantry.dev.node.images import Image, image_cache
from tenantry.kube.objects import digest
from tenantry.programs.files import write_private

REPOSITORY = "localhost/tenantry"
_SUITE = "bookworm"
_BASE_PACKAGES = "ca-certificates,python3,python3-venv"
_BASE = f"localhost/tenantry-base:{digest([_SUITE, _BASE_PACKAGES])}"
_LATEST = f"{REPOSITORY}:latest"
_ARCHIVES_KEPT = 3
# What the tools mount goes away with them, however they end.
_CONTAINED = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")


async def build_operator(checkout: Checkout, log: Path, say: Callable[[str], None]) -> Image:
    tag = digest([_BASE, checkout.image_digest()])
    image = Image([f"{REPOSITORY}:{tag}"], image_cache() / f"tenantry-{tag}.tar")
    with FileLock(image_cache() / ".lock"):
        if not image.archive.exists():
            log.unlink(missing_ok=True)
            if _BASE not in await run(*_buildah(), "images", "--format={{.Name}}:{{.Tag}}"):
                say("Making a Debian base image, once")
                await _make_base(log)
            say(f"Building {image.tags[0]}")
            await _build(checkout, image, log)
        image.archive.touch()
        archives = sorted(image_cache().glob("tenantry-*.tar"), key=lambda a: a.stat().st_mtime)
        for archive in archives[:-_ARCHIVES_KEPT]:
            archive.unlink()
    return image


def _buildah() -> tuple[str, ...]:
    """With a store of its own, apart from the user's images."""
    store = image_cache() / "buildah"
    return (*_CONTAINED, "buildah", f"--root={store / 'root'}", f"--runroot={store / 'run'}")


async def _make_base(log: Path) -> None:
    mirror = await sources.debian_mirror()
    with tempfile.TemporaryDirectory(dir=image_cache()) as scratch:
        root = Path(scratch) / "root"
        await run(
            *(*_CONTAINED, "debootstrap", "--variant=minbase", f"--include={_BASE_PACKAGES}"),
            *(_SUITE, str(root), *([mirror] if mirror else [])),
            what="debootstrap",
            log=log,
        )
        # Downloads, and what tells of this machine. The build is lent the mirror again.
        private = ["etc/hostname", "etc/resolv.conf", "var/log/bootstrap.log"]
        private += ["etc/apt/sources.list"] if mirror else []
        for pattern in (*private, "var/cache/apt/**/*", "var/lib/apt/lists/*"):
            for path in root.glob(pattern):
                if not path.is_dir():
                    path.unlink()
        recipe = Path(scratch) / "Dockerfile"
        recipe.write_text("FROM scratch\nCOPY root /\nENV PATH=/usr/sbin:/usr/bin:/sbin:/bin\n")
        await run(*_buildah(), "bud", f"--tag={_BASE}", scratch, what="buildah", log=log)


async def _build(checkout: Checkout, image: Image, log: Path) -> None:
    with tempfile.TemporaryDirectory(dir=image_cache()) as scratch:
        mounts = []
        for target, content in (await sources.build_files(_SUITE)).items():
            lent = Path(scratch) / Path(target).name
            write_private(lent, content)
            lent.chmod(0o644)  # apt downloads as a user of its own.
            mounts.append(f"--volume={lent}:{target}:ro")
        await run(
            *(*_buildah(), "bud", "--isolation=chroot", "--pull-never", "--layers", *mounts),
            *(f"--build-arg=BASE_IMAGE={_BASE}", f"--tag={_LATEST}", checkout.path),
            what="building the image",
            log=log,
        )
        partial = Path(scratch) / "image.tar"
        target = f"docker-archive:{partial}:{image.tags[0]}"
        await run(*_buildah(), "push", _LATEST, target, what="saving the image", log=log)
        partial.replace(image.archive)
