"""Two replicas of the operator, each behind a proxy of its own, restarted as a kubelet would."""

import secrets
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tenantry.kube import kinds
from tenantry.kube.objects import Key
from tenantry.kube.problems import Transient
from tests.support.host import Host
from tests.support.proxy import FaultyProxy

_COMMAND = (sys.executable, "-P", Path(__file__).with_name("launcher.py"))
_LEASE = Key("tenantry-system", "tenantry")
_SETTINGS = {
    "TENANTRY_CONTROLLERS": "*,kubevirt",
    "TENANTRY_LOG_LEVEL": "debug",
    "TENANTRY_LEADER_ELECT": "true",
    "TENANTRY_LEADER_ELECT_LEASE_DURATION": "10s",
    "TENANTRY_LEADER_ELECT_RENEW_DEADLINE": "9s",
    "TENANTRY_LEADER_ELECT_RETRY_PERIOD": "500ms",
}


class Replicas:
    def __init__(self, host, broken=""):
        self.token = secrets.token_hex(16)
        self.proxies = [host.call(FaultyProxy(host.client.connection).__aenter__()) for _ in "ab"]
        self.exits = Counter()
        self._host = host
        self._broken = broken
        self.behind = {proxy: self._launch(proxy) for proxy in self.proxies}

    def close(self):
        self._host.kill_operators()
        with suppress(Transient):
            self.hurry_the_lease()
        for proxy in self.proxies:
            self._host.call(proxy.__aexit__())

    def restart_the_dead(self):
        for proxy, operator in self.behind.items():
            if (status := operator.process.poll()) is not None:
                self.exits[status] += 1
                self.behind[proxy] = self._launch(proxy)

    def leaders(self):
        """Those that have started their controllers. A paused one is still among them."""
        running = [o for o in self.behind.values() if o.process.poll() is None]
        return [operator for operator in running if "Ready, with controllers" in operator.log]

    def hurry_the_lease(self):
        """Saves the wait for a holder that is known to be dead. A live one writes it back."""
        patch = {"spec": {"leaseDurationSeconds": 2}}
        self._host.call(self._host.client.patch(kinds.LEASES, _LEASE, patch))

    def _launch(self, proxy):
        path = self._host.folder.path / f"replica-{self.proxies.index(proxy)}.kubeconfig"
        env = {"KUBECONFIG": proxy.write_kubeconfig(path, self.token), "BREAK": self._broken}
        return Host.launch_operator(self._host, env=_SETTINGS | env, command=_COMMAND)
