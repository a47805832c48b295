"""`kill -9` just after the first write of each sort, in an install, an upgrade and a deletion."""

import re

import pytest

from tests.support.kubevirt.data import Data
from tests.support.kubevirt.host import conditions, virt_host
from tests.support.proxy import FaultyProxy
from tests.support.waiting import eventually

_UNDER = re.compile(r"/apis?/(?:[^/]+/)?v\w+/(?:namespaces/[^/]+/(?=.))?([^/]+)/?([^/]*)")


class Killer:
    def __init__(self, host, proxy):
        self.host = host
        self.seen = set()
        self._env = {"KUBECONFIG": proxy.write_kubeconfig(host.folder.path / "proxy.kubeconfig")}
        self._operator = host.start_operator(env=self._env)
        proxy.on_reply = self._on_reply

    def _on_reply(self, request):
        if request.method != "GET":
            plural, name = _UNDER.match(request.path).groups()
            is_a_step = plural in ("deployments", "daemonsets") and "template" not in name
            sort = (request.method, plural, name if is_a_step and request.method == "PATCH" else "")
            if sort not in self.seen and plural != "events":
                self.seen.add(sort)
                self._operator.process.kill()

    def until(self, is_done):
        self.seen.clear()

        def check():
            if self._operator.process.poll() is not None:
                self._operator = self.host.launch_operator(env=self._env)
            return is_done()

        eventually(check, timeout=600)


@pytest.fixture(scope="module")
def killer(tmp_path_factory, upstream_data):
    with virt_host(tmp_path_factory.mktemp("virt"), Data(upstream_data), nodes=2) as host:
        proxy = host.call(FaultyProxy(host.client.connection).__aenter__())
        yield Killer(host, proxy)
        host.kill_operators()
        host.call(proxy.__aexit__())


def runs(host, version):
    obj = host.kubevirt()
    is_ready = conditions(obj).get("Available", {}).get("reason") == "AllComponentsReady"
    return is_ready and obj["status"]["observedKubeVirtVersion"] == version


def the_install_is_finished(killer):
    host = killer.host
    host.apply(host.data.kubevirt("v1.8.4"))
    killer.until(lambda: runs(host, "v1.8.4"))
    assert len(killer.seen) > 20
    assert len(host.list("virtualmachineclusterinstancetypes")) == 65
    assert not [name for name in host.leftovers() if "tmp-webhook" in name or "job" in name]


def the_upgrade_is_finished_with_the_same_ca(killer):
    host = killer.host
    authority = host.secret("kubevirt-ca", "kubevirt")
    host.change(imageTag="v1.9.0")
    killer.until(lambda: runs(host, "v1.9.0"))
    assert len(killer.seen) > 20
    assert host.secret("kubevirt-ca", "kubevirt") == authority
    assert not [n for n in host.leftovers() if re.search("tmp-webhook|job|-backup-[0-9a-f]{8}", n)]


def the_deletion_is_finished(killer):
    host = killer.host
    host("delete", "kubevirt/kubevirt", "-n", "kubevirt", "--wait=false")
    killer.until(lambda: host.kubevirt() is None)
    assert len(killer.seen) > 15
    assert host.leftovers() == set()


def test_an_install_an_upgrade_and_a_deletion_are_finished(killer):
    the_install_is_finished(killer)
    the_upgrade_is_finished_with_the_same_ca(killer)
    the_deletion_is_finished(killer)
