"""What import-linter cannot check of the source's layout."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "operator"
FOLDERS = [marker.parent for marker in sorted(SOURCE.glob("tenantry/**/__init__.py"))]
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda f: str(f.relative_to(SOURCE)))


def folders_imported_by(files):
    names = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    paths = (SOURCE / name.replace(".", "/") for name in names if name.startswith("tenantry."))
    return {next(f for f in (path, *path.parents) if f in FOLDERS) for path in paths}


def test_the_source_root_is_no_package():
    assert len(FOLDERS) > 20
    assert not (SOURCE / "__init__.py").exists(), "it would shadow Python's own `operator`"


@each_folder
def test_a_folder_is_no_heap(folder):
    has_a_file_for_each_kind = folder.match("syncer/kinds")
    assert has_a_file_for_each_kind or len(list(folder.glob("*.py"))) <= 15, (
        "it has found a second subject: split it"
    )


@each_folder
def test_a_folder_and_its_sub_folder_do_not_import_each_other(folder):
    used = folders_imported_by(folder.glob("*.py"))
    for inner in (f for f in FOLDERS if f.parent == folder):
        is_used = any(found.is_relative_to(inner) for found in used)
        is_user = folder in folders_imported_by(inner.rglob("*.py"))
        assert not (is_used and is_user), f"move what {inner.name}/ needs into a sibling of it"


@each_folder
def test_each_module_says_why_it_exists(folder):
    silent = [
        f.name for f in folder.glob("*.py") if not ast.get_docstring(ast.parse(f.read_text()))
    ]
    assert silent == []


@pytest.mark.parametrize(
    ("way_out", "fenced"),
    [
        (r"ClientSession\(|aiohttp\.request\(|ApiClient\(", "kube/rest/connection.py"),
        (r"import obstore|from obstore", "tenants/snapshots/store/backend.py"),
        (r"Popen\(", "programs/processes.py"),
    ],
)
def test_the_operator_has_no_way_to_write_but_those_behind_the_fence(way_out, fenced):
    package = SOURCE / "tenantry"
    users = {f for f in package.rglob("*.py") if re.search(way_out, f.read_text())}
    in_operator = {str(f.relative_to(package)) for f in users if package / "dev" not in f.parents}
    assert in_operator == {fenced}, "see kube/rest/fence.py"
