"""User data becomes a script that does what cloud-init would, or is refused."""

import base64
import gzip
import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantry.dev.worker import userdata
from tenantry.kube.problems import NeedsChange

TEXT = st.text(st.characters(min_codepoint=1, max_codepoint=0x2FF), max_size=20)


def cloud_config(**fields):
    return f"#cloud-config\n{json.dumps(fields)}"


def output_of(user_data, say=pytest.fail):
    script = userdata.script_of(user_data, "one", say)
    return subprocess.run(["sh", "-c", script], capture_output=True).stdout.decode()


@settings(max_examples=25)
@given(TEXT)
def test_a_word_of_a_command_stays_text(word):
    assert output_of(cloud_config(runcmd=[["printf", "%s", word]])) == word


def test_files_are_written_between_the_two_lists_of_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(userdata, "_WORKERS_OWN", (f"{tmp_path}/",))
    file, owner = tmp_path / "a b" / "$(it's)", str(tmp_path.stat().st_uid)
    packed = base64.b64encode(gzip.compress(b"two\n")).decode()
    entry = {"path": str(file), "owner": owner, "permissions": "0640"}
    config = cloud_config(
        bootcmd=[["ls", str(tmp_path)], "echo boot"],
        write_files=[
            entry | {"content": "`one`\n"},
            entry | {"content": packed, "encoding": "gz+b64", "append": True},
        ],
        runcmd=["false", ["cat", str(file)]],
    )
    assert output_of(config) == "boot\n`one`\ntwo\n"
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_template_gets_the_host_name():
    config = cloud_config(runcmd=["echo {{ ds.meta_data.local_hostname }} {{v1.local_hostname}}"])
    assert output_of(f"## template: jinja\n{config}") == "one one\n"


def test_what_a_worker_leaves_out_is_named():
    said = []
    assert output_of(cloud_config(packages=["x"], runcmd=["echo ran"]), said.append) == "ran\n"
    assert said == ["warning: a worker leaves out the user data's packages"]


@pytest.mark.parametrize(
    ("user_data", "says"),
    [
        ("kubeadm join sesame", "must begin with"),
        (cloud_config(), "no runcmd"),
        ("#cloud-config\n- sesame", "valid dictionary"),
        (cloud_config(runcmd="sesame"), "runcmd: "),
        ("## template: jinja\n#!/bin/sh\n{{ sesame }}", "only the host name"),
        *(
            (cloud_config(write_files=[{"content": "sesame", **file}], runcmd=["true"]), says)
            for file, says in [
                ({"path": "/root/.profile"}, "not the worker's own"),
                ({"path": "/etc/../root/.profile"}, "not the worker's own"),
                ({"path": "/etc/a", "permissions": "rw"}, "bad permissions"),
                ({"path": "/etc/a", "encoding": "gz+b64"}, "bad content"),
            ]
        ),
    ],
)
def test_bad_user_data_is_refused_and_not_quoted(user_data, says):
    with pytest.raises(NeedsChange, match=says) as refused:
        userdata.script_of(user_data, "one", print)
    assert "sesame" not in str(refused.value)
