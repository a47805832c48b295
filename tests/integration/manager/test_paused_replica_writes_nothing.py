"""A real operator is paused just before a write, and wakes after its lease has run out."""

import asyncio
import sys

import psutil
import pytest

from tests.support.objects import cluster_version
from tests.support.replicas import elect
from tests.support.syncing import until

# A signal from outside would nearly always find it idle, and it would exit before any pass ran.
PAUSING = """
import os, runpy, signal
from tenantry.kube.rest.client import Client

request = Client.request

async def paused_first(client, method, path, **options):
    if method != "GET" and "/clusterversions/paused-" in path:
        Client.request = request
        os.kill(os.getpid(), signal.SIGSTOP)
    return await request(client, method, path, **options)

Client.request = paused_first
runpy.run_module("tenantry", run_name="__main__")
"""


@pytest.mark.long
async def test_it_exits_without_sending_it(bare, proxy, unique, tmp_path):
    def leads(operator):
        return asyncio.to_thread(operator.metric, "tenantry_leader")

    name = unique("paused-")
    flags = (*elect("8s", "6s"), f"--namespace={name}")
    env = {"KUBECONFIG": proxy.write_kubeconfig(tmp_path / "kubeconfig")}
    command = (sys.executable, "-c", PAUSING, "run")
    paused = await asyncio.to_thread(bare.start_operator, *flags, env=env, command=command)
    await until(lambda: leads(paused))
    other = await asyncio.to_thread(bare.start_operator, *flags)
    await asyncio.to_thread(bare.api.create, cluster_version(name))
    await until(lambda: paused.handle.status() == psutil.STATUS_STOPPED)
    await until(lambda: leads(other))
    await asyncio.to_thread(bare.wait_ready, "cv", name)
    proxy.requests.clear()
    paused.handle.resume()
    assert await asyncio.to_thread(paused.process.wait, 60) == 1
    assert [(method, url.path) for method, url in proxy.requests if method != "GET"] == []
