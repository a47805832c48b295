"""Replicas of the operator, each behind a proxy of its own, restarted as a kubelet would."""

import secrets
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tenantry.api.lease import Table
from tenantry.kube import kinds
from tenantry.kube.objects import Key
from tenantry.kube.problems import Transient
from tests.support.host import Host
from tests.support.proxy import FaultyProxy
from tests.support.shared_work import assert_evenly_shared

_LAUNCHER = Path(__file__).with_name("launcher.py")
_LEASE = Key("tenantry-system", "tenantry")
_TRIES = 5
_SETTINGS = {
    "TENANTRY_CONTROLLERS": "*,kubevirt",
    "TENANTRY_LOG_LEVEL": "debug",
    "TENANTRY_LEADER_ELECT": "true",
    "TENANTRY_LEADER_ELECT_LEASE_DURATION": "10s",
    "TENANTRY_LEADER_ELECT_RENEW_DEADLINE": "9s",
    "TENANTRY_LEADER_ELECT_RETRY_PERIOD": "1s",
}


class Replicas:
    def __init__(self, host, on_new_proxy, broken=""):
        self.tokens = {secrets.token_hex(16)}
        self.behind = {}
        self.exits = Counter()
        self._host = host
        self._on_new_proxy = on_new_proxy
        self._broken = broken

    def add(self):
        proxy = self._host.call(FaultyProxy(self._host.client.connection).__aenter__())
        self._on_new_proxy(proxy)
        self.behind[proxy] = self._launch(proxy)
        return self.behind[proxy]

    def remove(self, operator):
        """One that has ended is not started again."""
        [proxy] = (proxy for proxy, behind in self.behind.items() if behind is operator)
        self.exits[f"status {self.behind.pop(proxy).process.wait()}"] += 1
        self._host.call(proxy.__aexit__())

    def close(self):
        self._host.kill_operators()
        self.hurry_the_dead()
        for proxy in self.behind:
            self._host.call(proxy.__aexit__())

    def restart_the_dead(self):
        for proxy, operator in self.behind.items():
            if (status := operator.process.poll()) is not None:
                self.exits[f"status {status}"] += 1
                self.hurry_the_dead()
                self.behind[proxy] = self._launch(proxy)

    def logs(self):
        return [operator.log_path for operator in self._host.operators]

    def table(self):
        return Table.of(self._host.call(self._host.client.get(kinds.LEASES, _LEASE)))

    def entry_of(self, operator):
        entries = self.table().entries.values()
        return next((e for e in entries if e.description["pid"] == operator.process.pid), None)

    def leader(self):
        """Once it has started its controllers."""
        table = self.table()
        pid = table.leader in table.entries and table.entries[table.leader].description["pid"]
        found = (o for o in self.behind.values() if o.process.pid == pid)
        return next((o for o in found if "Ready, with controllers" in o.log), None)

    def assert_steady(self):
        table = self.table()
        pids = {entry.description["pid"] for entry in table.entries.values()}
        assert pids == {operator.process.pid for operator in self.behind.values()}
        assert_evenly_shared(table)
        assert self.leader()
        assert all(operator.http("/healthz")[0] == 200 for operator in self.behind.values())
        return True

    def hurry_the_dead(self):
        """Saves the wait for the leases of replicas that are known to have ended."""
        alive = {o.process.pid for o in self.behind.values() if o.process.poll() is None}
        client, call = self._host.client, self._host.call
        for _ in range(_TRIES):
            with suppress(Transient):
                table = Table.of(lease := call(client.get(kinds.LEASES, _LEASE)))
                if dead := [
                    i for i, e in table.entries.items() if e.description["pid"] not in alive
                ]:
                    stamp = lease["spec"]["renewTime"]
                    call(client.replace(kinds.LEASES, table.without(dead).written_on(lease, stamp)))
                return

    def _launch(self, proxy):
        path = self._host.folder.path / f"replica-{id(proxy)}.kubeconfig"
        env = {"KUBECONFIG": proxy.write_kubeconfig(path, *self.tokens), "BREAK": self._broken}
        return Host.launch_operator(self._host, env=_SETTINGS | env, program=_LAUNCHER)
