"""The faults of the run on the embedded cluster."""

import json
import re
import signal

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.kube import kinds
from tenantry.kube.objects import Key
from tenantry.programs import packages
from tests.faults.embedded.workload import TENANTS, VIRT
from tests.faults.faults import Faults, swallows_an_event
from tests.faults.manifests import SHOP
from tests.faults.workload import STACKS_PART
from tests.support.host import succeed
from tests.support.objects import cluster_version

_METRICS = "metrics.example.com"
_STALE = re.compile(rb'metrics\.example\.com.{0,100}"Stale"')
_USUAL_REPLICAS = 3


class EmbeddedFaults(Faults):
    aims = {TENANTS: (1, 12), VIRT: (1, 40), STACKS_PART: (2, 8)}  # noqa: RUF012

    def __init__(self, run, random):
        super().__init__(run, random)
        self._host = run.host
        self.harsh = {
            "replica killed": (1.5, self.kill),
            "replica paused": (0.3, self.pause),
            "replica stopped": (0.6, self.stop),
            "replica added": (0.4, self.add),
            "API server restart": (0.2, self.restart_api_server),
            "aggregated API down": (0.1, self.aggregated_api_down),
        }
        self.mild = {"silent watches": (1, self.silent_watches), "compaction": (1, self.compaction)}
        self.quick = self.on_requests()

    @property
    def _replicas(self):
        return self._run.replicas

    def part_of(self, proxy, request):
        if re.search(f"virtualclusters|/{SHOP}-|-kubeconfig", request.path):
            return TENANTS
        return VIRT if "virt" in request.path else STACKS_PART

    def kill(self):
        """Just after a write, of which it never hears."""
        self._signal_after_a_write(signal.SIGKILL).process.wait()

    def pause(self):
        """In the middle of a pass. It wakes when the others work on its shares."""
        paused = self._signal_after_a_write(signal.SIGSTOP)
        self._run.workload.step()
        self._run.until(lambda: not self._replicas.entry_of(paused))
        self._run.until(self._replicas.leader)
        self._run.workload.step()
        paused.process.send_signal(signal.SIGCONT)
        assert paused.process.wait(120) == 1
        assert "lost the Lease" in paused.log

    def stop(self):
        """In the middle of a pass. It has to leave the Lease itself."""
        stopped = self._signal_after_a_write(signal.SIGTERM)
        assert stopped.process.wait(120) == 0, stopped.log[-3000:]
        assert not self._replicas.entry_of(stopped)
        if len(self._replicas.behind) > _USUAL_REPLICAS:
            self._replicas.remove(stopped)

    def add(self):
        """The others give it shares on which they are working."""
        if len(self._replicas.behind) > _USUAL_REPLICAS:
            self.stop()
        self._replicas.add()

        def all_have_shares():
            self._run.workload.beat()
            entries = map(self._replicas.entry_of, self._replicas.behind.values())
            return all(entry and entry.shares for entry in entries)

        self._run.until(all_have_shares)

    def restart_api_server(self):
        self._run.until(self._replicas.leader)
        self._run.workload.beat()
        self._host.restart_api_server()

    def silent_watches(self):
        """They stay open, and the operator has to find out by itself."""
        has_hit = self.arm("on_chunk", swallows_an_event)
        self.wait_for(has_hit, meanwhile=lambda: self.silence(self._replicas.behind))

    def compaction(self):
        """While the watches are away, so that they cannot go on from where they were."""

        def expired(proxy, request, chunk, is_passed_on):
            return (is_passed_on and b'"code":410' in chunk) or None

        async def cut():
            for proxy in self._replicas.behind:
                proxy.cut_silenced()

        self._run.until(self._replicas.leader)
        has_hit = self.arm("on_chunk", expired)
        self.silence(self._replicas.behind)
        self._run.workload.step()
        self._run.workload.beat()
        status = json.loads(self._etcdctl("endpoint", "status", "--write-out=json"))
        self._etcdctl("compact", str(status[0]["Status"]["header"]["revision"]))
        self._host.call(cut())
        self.wait_for(has_hit)

    def aggregated_api_down(self):
        """All replicas start while it is down, and the leader has to work all the same."""
        service = {"namespace": "default", "name": "absent"}
        spec = {"group": _METRICS, "version": "v1", "service": service}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        api = kinds.API_SERVICES.new(Key("", f"v1.{_METRICS}"), spec=spec)
        client, call = self._host.client, self._host.call

        def told(proxy, request, chunk, is_passed_on):
            return (request.path == "/apis" and _STALE.search(chunk)) or None

        api = call(client.create(kinds.API_SERVICES, api))
        self._run.until(lambda: "ServiceNotFound" in str(self._get(kinds.API_SERVICES, api)))
        for operator in self._replicas.behind.values():
            operator.kill()
        self.wait_for(self.arm("on_chunk", told))
        self._run.until(self._replicas.leader)
        probe = call(client.create(CLUSTER_VERSIONS, cluster_version("probe")))
        self._run.until(lambda: self._get(CLUSTER_VERSIONS, probe).get("status"))
        call(client.delete_object(CLUSTER_VERSIONS, probe))
        call(client.delete_object(kinds.API_SERVICES, api))
        self._run.until(lambda: not self._get(CLUSTER_VERSIONS, probe))

    def _get(self, resource, obj):
        return self._host.call(self._host.client.get(resource, Key.of(obj)))

    def _signal_after_a_write(self, number):
        def strike(proxy, request):
            (victim := self._replicas.behind[proxy]).process.send_signal(number)
            return victim

        self._run.until(self._replicas.leader)
        return self.after_a_write(strike)

    def _etcdctl(self, *args):
        folder = self._host.folder.host
        port = json.loads((folder / "ports.json").read_text())["ports"]["etcd"]
        return succeed(
            packages.ETCD.bin / "etcdctl",
            f"--endpoints=https://127.0.0.1:{port}",
            f"--cacert={folder}/pki/trust-bundle/etcd.crt",
            f"--cert={folder}/pki/apiserver-etcd-client/tls.crt",
            f"--key={folder}/pki/apiserver-etcd-client/tls.key",
            "--dial-timeout=60s",
            "--command-timeout=60s",
            *args,
        )
