"""A machine's user data as a script: the part of cloud-init that joining a cluster takes."""

import base64
import gzip
import posixpath
import re
import shlex
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange

_JINJA = re.compile(r"## *template: *jinja *\n")
_HOST_NAME = re.compile(r"\{\{ *(ds\.meta_data\.|v1\.)?(local_)?hostname *\}\}")
# All other folders are the real machine's.
_WORKERS_OWN = ("/etc/", "/run/", "/usr/", "/var/lib/", "/var/log/", "/var/run/")

_Command = str | list[str | int]


class _File(BaseModel):
    path: str
    content: str = ""
    encoding: Literal["text/plain", "b64", "base64", "gz+b64", "gzip+base64"] = "text/plain"
    permissions: str | int = "0644"
    owner: str = "root:root"
    append: bool = False


class _CloudConfig(BaseModel):
    model_config = ConfigDict(extra="allow")

    bootcmd: list[_Command] = []
    write_files: list[_File] = []
    runcmd: list[_Command] = []


def script_of(user_data: str, host_name: str, say: Callable[[str], None]) -> str:
    """As under cloud-init, the commands after a failed one still run. No error quotes a value."""
    if header := _JINJA.match(user_data):
        user_data = _HOST_NAME.sub(host_name, user_data[header.end() :])
        if "{{" in user_data or "{%" in user_data:
            raise _invalid("its template may use only the host name")
    if user_data.startswith("#!"):
        return user_data
    if not user_data.startswith("#cloud-config"):
        raise _invalid("it must begin with #! or #cloud-config")
    config = _parse(yaml.load(user_data, source="the user data"))
    if config.model_extra:
        say(f"warning: a worker leaves out the user data's {', '.join(config.model_extra)}")
    if not (config.bootcmd or config.runcmd):
        raise _invalid("it has no runcmd, so nothing would join the worker")
    lines = [*map(_line, config.bootcmd), *map(_writing, config.write_files)]
    return "\n".join(["#!/bin/sh", *lines, *map(_line, config.runcmd), ""])


def _parse(document: Any) -> _CloudConfig:
    try:
        return _CloudConfig.model_validate(document or {})
    except ValidationError as error:
        first = error.errors()[0]
        raise _invalid(f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}") from None


def _line(command: _Command) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, command))


def _writing(file: _File) -> str:
    if not (path := posixpath.normpath(file.path)).startswith(_WORKERS_OWN):
        raise _invalid(f"{path} is not the worker's own; it has {', '.join(_WORKERS_OWN)}")
    content = file.content.encode()
    try:
        if file.encoding != "text/plain":
            content = base64.b64decode(content)
        if file.encoding.startswith("gz"):
            content = gzip.decompress(content)
        mode = file.permissions if isinstance(file.permissions, int) else int(file.permissions, 8)
    except (ValueError, OSError, EOFError):
        raise _invalid(f"{path} has a bad content or bad permissions") from None
    target, encoded = shlex.quote(path), base64.b64encode(content).decode()
    steps = [
        f"mkdir -p {shlex.quote(posixpath.dirname(path))}",
        f"echo {encoded} | base64 -d {'>>' if file.append else '>'} {target}",
        f"chown -- {shlex.quote(file.owner)} {target}",
        f"chmod {mode:o} {target}",
    ]
    return f"{' && '.join(steps)} || exit"


def _invalid(why: str) -> NeedsChange:
    return NeedsChange("Invalid", f"cannot use the user data: {why}")
