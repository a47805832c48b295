"""Installs one package with py-rattler. Run by `packages.install`; a failure goes to stdout."""

import asyncio
import os
import shutil
import sys

import rattler
from filelock import FileLock

from tenantry.programs.packages import EXIT_NO_SUCH_VERSION, Package, cache_folder

_CHANNELS = ["conda-forge"]


class _NoSuchVersion(Exception):
    pass


async def _fetch(package: Package) -> None:
    gateway = rattler.Gateway(cache_dir=cache_folder() / "index")
    subdir = rattler.Subdir.current()
    found = await gateway.query(_CHANNELS, [subdir], [package.name], recursive=False)
    versions = [str(v) for v in sorted({r.version for records in found for r in records})]
    if package.version not in versions:
        newest = ", ".join(reversed(versions[-5:]))
        hint = f"its newest are {newest}" if versions else "it has no version for this platform"
        raise _NoSuchVersion(f"conda-forge has no {package} for {subdir}; {hint}")
    records = await rattler.solve(
        _CHANNELS,
        [f"{package.name}=={package.version}"],
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    shutil.rmtree(package.prefix, ignore_errors=True)
    await rattler.install(
        records, package.prefix, cache_dir=cache_folder() / "packages", execute_link_scripts=False
    )
    package.receipt.touch()


def _main(package: Package) -> int:
    try:
        package.prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{package.prefix}.lock"):
            if not package.installed:
                asyncio.run(_fetch(package))
    except Exception as error:  # py-rattler's errors have no common base.
        print(" ".join(str(error).split()), flush=True)
        return EXIT_NO_SUCH_VERSION if isinstance(error, _NoSuchVersion) else 1
    return 0


if __name__ == "__main__":
    # py-rattler's threads can still be running, and crash an interpreter that shuts down.
    os._exit(_main(Package(*sys.argv[1:])))
