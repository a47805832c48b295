import shutil
from dataclasses import replace

import pytest

from tenantry.kube.problems import Transient
from tenantry.programs import processes
from tenantry.programs.supervisor import Program, Supervisor, always


def sleeper(is_ready):
    return Program("sleeper", [shutil.which("sleep"), "600"], "1", is_ready)


def killing_once(folder):
    killed = []

    async def is_ready():
        if killed:
            return True
        killed.append(processes.find_in(folder)["sleeper"])
        await processes.stop(killed, grace=0)
        return False

    return is_ready


async def test_a_program_that_was_already_shutting_down_is_started_again(tmp_path):
    await Supervisor(tmp_path).want([sleeper(always)])
    successor = Supervisor(tmp_path)
    try:
        await successor.want([sleeper(killing_once(tmp_path))])
        await successor.until_ready()
        assert await successor.running() == {"sleeper"}
    finally:
        await successor.stop()


async def test_one_that_exits_as_it_starts_is_reported(tmp_path):
    supervisor = Supervisor(tmp_path)
    await supervisor.want([sleeper(killing_once(tmp_path))])
    with pytest.raises(Transient, match="sleeper exited"):
        await supervisor.until_ready()


async def test_the_supervisor_s_own_settings_for_go_win_over_a_program_s(tmp_path, monkeypatch):
    monkeypatch.setenv("GOGC", "400")
    monkeypatch.delenv("GOMAXPROCS", raising=False)
    supervisor = Supervisor(tmp_path)
    try:
        await supervisor.want([replace(sleeper(always), env={"GOGC": "50", "GOMAXPROCS": "3"})])
        environment = processes.find_in(tmp_path)["sleeper"].handle.environ()
    finally:
        await supervisor.stop()
    assert (environment["GOGC"], environment["GOMAXPROCS"]) == ("400", "3")
