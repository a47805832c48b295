"""Inline files and archives, what they may not hold, and the cache."""

import asyncio
import base64
import gzip
import subprocess
import sys
import tarfile

import pytest

from tenantry.kube.problems import NeedsChange
from tenantry.render import limits
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tests.support.servers import (
    read_folder,
    tgz,
)


async def fetch(tmp_path, source, credentials=None):
    sources = Sources(tmp_path / "cache")
    pinned = await sources.pin(source, credentials or {})
    return read_folder(await sources.open(pinned, credentials or {}))


def archive(content):
    return {
        "archive": base64.b64encode(tgz(content) if isinstance(content, dict) else content).decode()
    }


def link(target):
    return tarfile.SYMTYPE, target


async def test_files_lie_over_the_archive_whose_links_work(tmp_path):
    packed = {
        "./a/x": "1",
        "b": "old",
        "soft": link("a/x"),
        "hard": (tarfile.LNKTYPE, "a/x"),
        "dangling": link("nothing"),
        "loop": link("loop"),
    }
    found = await fetch(tmp_path, archive(packed) | {"files": {"b": "new"}, "interval": "1m"})
    assert found == {"a/x": "1", "b": "new", "soft": "1", "hard": "1"}


async def test_the_digest_follows_the_content_and_is_checked(tmp_path):
    sources = Sources(tmp_path)
    one = await sources.pin({"files": {"a": "1", "b": "2"}}, {})
    assert (await sources.pin({"files": {"b": "2", "a": "1"}}, {})).digest == one.digest
    other = await sources.pin({"files": {"a": "1", "b": "3"}}, {})
    with pytest.raises(NeedsChange, match="do not have the digest"):
        await sources.open(Pinned(one.digest, other.spec), {})


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ({}, "it has none"),
        ({"files": {}, "image": "127.0.0.1:1/x"}, "it has files and image"),
        ({"files": {"a/../../x": ""}}, "leaves its folder"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": {"a": "", "./a": ""}}, "given twice"),
        ({"files": {"a\0": ""}}, "not a file name"),
        ({"files": {"a" * 300: ""}}, "too long"),
        ({"files": {"a": 1}}, "not text"),
        ({"archive": "?"}, "not base64"),
        (archive(b"words"), "damaged"),
        (archive(tgz({"a": "1"})[:-6]), "damaged"),
        (archive({"../x": ""}), "leaves its folder"),
        (archive({"a": link("..")}), "leaves its folder"),
        (archive({"a": link("../absent")}), "leaves its folder"),
        (archive({"d/up": link(".."), "a": link("d/up/..")}), "leaves its folder"),
        (archive({"a": link(".."), "a/x": ""}), "both a file and a folder"),
        (archive({"a": (tarfile.LNKTYPE, "../x")}), "leaves its folder"),
        (archive({"a": link(".."), "b": (tarfile.LNKTYPE, "a")}), "hard link"),
        (archive({"a": (tarfile.CHRTYPE, "")}), "not a plain file"),
        (archive({"a": (tarfile.FIFOTYPE, "")}), "not a plain file"),
        (archive({"a" * 2**21: ""}), "a header in the archive is larger"),
    ],
)
async def test_refusals_leave_nothing_behind(tmp_path, source, why):
    with pytest.raises(NeedsChange, match=why):
        await fetch(tmp_path, source)
    assert {path.name for path in tmp_path.rglob("*")} <= {"cache"}


async def test_absolute_paths_are_refused(tmp_path):
    outside = str(tmp_path / "outside")
    for source in ({"files": {outside: ""}}, archive({outside: ""}), archive({"a": link(outside)})):
        with pytest.raises(NeedsChange, match="leaves its folder"):
            await fetch(tmp_path, source)


async def test_a_huge_file_is_refused_by_its_header(tmp_path):
    member = tarfile.TarInfo("huge")
    member.size = 2**32
    with pytest.raises(NeedsChange, match="larger than 64 MiB"):
        await fetch(tmp_path, archive(gzip.compress(member.tobuf() + bytes(20_000))))


async def test_folders_count_as_files(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    assert await fetch(tmp_path, archive({"a/b/c": ""}))
    with pytest.raises(NeedsChange, match="more than 3 files"):
        await fetch(tmp_path, archive({"a/b/c/d": ""}))


async def test_eviction_spares_what_is_named_and_what_is_being_fetched(tmp_path):
    sources = Sources(tmp_path)
    kept, dropped, late = [await sources.pin({"files": {"a": text}}, {}) for text in "123"]
    folder = await sources.open(kept, {})
    await sources.open(dropped, {})
    (tmp_path / ".fetch-of-a-killed-process").mkdir()
    opening = asyncio.create_task(sources.open(late, {}))
    while len(list(tmp_path.iterdir())) < 4:
        await asyncio.sleep(0)
    await sources.keep_only([kept.digest])
    fetched = await opening
    assert set(tmp_path.iterdir()) == {folder, fetched}
    assert read_folder(await sources.open(dropped, {})) == {"a": "2"}


def test_the_http_libraries_are_not_loaded_until_needed():
    code = "import sys, tenantry.render.sources.sources; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"oras", "requests"} & set(loaded)
