"""The operator of an earlier release, out of git's history."""

import os
import tomllib

import pytest

from tests.support.host import BIN, CHECKOUT, run, succeed

FIRST_RELEASE = "83aa388"


def check_out(commit, folder):
    if run("git", "-C", CHECKOUT, "cat-file", "-e", f"{commit}^{{commit}}").returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"git has no {commit}")
    succeed("git", "-C", CHECKOUT, "archive", f"--output={folder / 'all.tar'}", commit)
    succeed("tar", "-C", folder, "-xf", folder / "all.tar")
    return folder


def released_operator(commit, folder):
    """The options with which `start_operator` runs it, on today's libraries."""
    source = check_out(commit, folder) / "operator"
    for package in ("handlers", "manifests"):
        (folder / package).rename(source / "tenantry" / package)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    (info := source / f"tenantry-{project['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: tenantry\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in project["entry-points"].items()
        )
    )
    command = (BIN / "python", "-P", "-m", "tenantry", "run")
    return {"command": command, "env": {"PYTHONPATH": str(source)}}
