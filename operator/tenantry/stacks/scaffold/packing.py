"""Makes a folder's files fit into objects that `kubectl apply` accepts."""

import gzip
import hashlib
import io
import json
import re
import tarfile

from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, Object, encode_data
from tenantry.kube.problems import NeedsChange
from tenantry.render.documents import has_suffix
from tenantry.render.engines.helm_files import Files
from tenantry.stacks.scaffold.origin import TEMPLATE_SUFFIXES
from tenantry.stacks.spec.source import CONTINUED_IN

# `kubectl apply` copies an object into an annotation, and those may hold 256 KiB.
_LARGEST = 255 * 1024
_PART = 186 * 1024
# The operator keeps a revision, with its files, in one Secret.
_LARGEST_ARCHIVE = 960 * 1024


def fits(obj: Object) -> bool:
    text = json.dumps(obj, ensure_ascii=False, separators=(",", ":"))
    # Go writes each of these as an escape of six characters.
    size = len(text.encode(errors="replace")) + 5 * sum(map(text.count, "<>&\u2028\u2029"))
    return size <= _LARGEST


def as_texts(files: Files) -> dict[str, str] | None:
    """None if one of them is no text."""
    texts = {}
    for name, content in files.items():
        try:
            texts[name] = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            return None
        if has_suffix(name, TEMPLATE_SUFFIXES):  # With a CR, it would print as one quoted line.
            texts[name] = re.sub("\r\n?", "\n", texts[name])
    return texts


def as_config_maps(files: Files, key: Key) -> list[Object]:
    """The first has that key. The same files always give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    archive = gzip.compress(buffer.getvalue(), mtime=0)
    if len(archive) > _LARGEST_ARCHIVE:
        raise NeedsChange(
            "SourceTooLarge",
            f"packed, the files take {len(archive) >> 10} KiB, and a stack can hold"
            f" {_LARGEST_ARCHIVE >> 10} KiB: give init a chart repository, a registry or git",
        )
    file = f"{hashlib.sha256(archive).hexdigest()[:12]}.tgz"
    parts = [archive[start : start + _PART] for start in range(0, len(archive), _PART)]
    names = [key.name, *(f"{key.name}-{number}" for number in range(2, len(parts) + 1))]
    config_maps = [
        CONFIG_MAPS.new(Key(key.namespace, name), binaryData=encode_data({file: part}))
        for name, part in zip(names, parts, strict=True)
    ]
    if names[1:]:
        config_maps[0]["metadata"]["annotations"] = {CONTINUED_IN: ",".join(names[1:])}
    return config_maps
