"""The faults of the run on the dev node."""

import re
from functools import partial

from tests.faults.faults import Faults, swallows_an_event
from tests.faults.manifests import HOME, KEEPER, SHOP
from tests.faults.node.diversion import HOST, STORE, TENANT
from tests.faults.node.phoenix import Phoenix
from tests.faults.node.tenants import PROBE
from tests.faults.node.users import TENANTS_PART, WORKLOADS_PART
from tests.faults.safety import Harm
from tests.faults.workload import STACKS_PART
from tests.support.shared_work import Execs, pod_name, resuming

REPLICAS = 3
_REFUSALS = 10
# Then it is tried again. Or the kubelet would kill a paused replica before it is woken.
_EXEC_SECONDS = 8
_OF_PHOENIX = {
    "etcd volume lost": (0.9, Phoenix.lose_etcd_volume),
    "etcd disk full": (0.7, Phoenix.fill_disk),
    "store fails in mid-upload": (0.9, Phoenix.break_upload),
    "store's last reply lost": (0.5, Phoenix.lose_uploads_last_reply),
    "replica killed in mid-upload": (0.4, Phoenix.kill_uploader),
}


class NodeFaults(Faults):
    aims = {WORKLOADS_PART: (3, 12), TENANTS_PART: (3, 25), STACKS_PART: (1, 8)}  # noqa: RUF012
    aiming_seconds = 6

    def __init__(self, run, random, *, has_phoenix):
        super().__init__(run, random)
        self.harsh = {
            "replica killed": (1.5, self.kill),
            "replica paused": (0.8, self.pause),
            "replica stopped": (1, self.stop),
            "replica added": (0.5, self.add),
            "replicas upgraded": (0.6, self.upgrade),
        }
        self.mild = {
            "cut off from a tenant": (1.2, self.cut_off),
            "silent watches of a tenant": (0.4, partial(self.silent_watches, TENANT)),
        }
        for title, sides in ((HOST, {HOST, STORE}), (TENANT, {TENANT})):
            faults = self.on_requests(lambda relay, sides=sides: relay.side in sides)
            self.quick |= {f"{name} from {title}": fault for name, fault in faults.items()}
        if has_phoenix:
            self.ordered = {
                name: (odds, partial(self._order, name, fault))
                for name, (odds, fault) in _OF_PHOENIX.items()
            }

    def part_of(self, proxy, request):
        if re.search("/(pods|services|persistentvolume)", request.path):
            return WORKLOADS_PART
        if proxy.side == STORE or re.search("virtualclusters|snapshots|spare-", request.path):
            return TENANTS_PART
        is_root = re.search(f"/{SHOP}-[0-9a-f]{{6}}-|-pool", request.path)
        return TENANTS_PART if is_root else STACKS_PART

    def kill(self):
        """Just after a write, of which it never hears."""
        with self._run.replicas.turn(self._run.until) as processes, self._execs("killed"):
            entry = self._after_a_write(processes, "kill")
            self._until_replaced(entry)

    def pause(self):
        """In the middle of a pass. It wakes when the others have its shares, and has to exit."""
        with self._run.replicas.turn(self._run.until) as processes, self._execs("paused"):
            entry = self._after_a_write(processes, "suspend")
            with resuming(process := processes[entry.address]):
                self._until_replaced(entry)
            self._run.until(lambda: not process.is_running())

    def stop(self):
        def delete_a_pod():
            name = self._random.choice(sorted(self._run.replicas.pods()))
            self._run.host.api.delete("pod", name, HOME)

        self._gently(delete_a_pod)

    def add(self):
        resize = self._run.replicas.resize
        self._gently(partial(resize, REPLICAS + 1), partial(resize, REPLICAS))

    def upgrade(self):
        self._gently(self._run.replicas.restart)

    def cut_off(self):
        """Its connections break, and new ones are refused, while the tenant's users work on."""
        relay = self._random.choice(self._run.diversion.of(TENANT))
        relay.refused, relay.refusing = 0, True
        try:
            self._run.host.call(relay.cut())
            self._until_busily(lambda: relay.refused >= _REFUSALS)
        finally:
            relay.refusing = False

    def silent_watches(self, side):
        has_hit = self.arm("on_chunk", swallows_an_event)
        self._run.workload.step()
        self.wait_for(has_hit, meanwhile=lambda: self.silence(self._run.diversion.of(side)))

    def _order(self, name, fault):
        """Its user has to deal with it, so it takes its turn among that user's steps."""

        def suffer():
            fault(phoenix)
            self._run.count(name)

        phoenix = self._run.workload.users[Phoenix.name]
        phoenix.order(suffer)

    def _after_a_write(self, processes, signal):
        """Returns its entry in the Lease."""
        entries = {entry.address: entry for entry in self._run.replicas.table().entries.values()}

        def strike(relay, request):
            getattr(processes[request.source], signal)()
            return entries[request.source]

        return self.after_a_write(strike)

    def _until_replaced(self, entry):
        self._until_busily(lambda: entry.identity not in self._run.replicas.table().entries)
        self._run.say(f"{pod_name(entry.identity)} has left the Lease")
        self._run.until(self._exec_works)

    def _exec_works(self):
        failure = Execs.failure_in(self._keeper, PROBE, _EXEC_SECONDS)
        assert not failure, failure
        return True

    def _gently(self, *changes):
        """No exec may fail."""
        with self._run.replicas.turn(self._run.until):
            self._run.until(self._exec_works)
            with self._execs("stopped, added or upgraded") as execs:
                for change in changes:
                    change()
                    self._until_busily(self._run.replicas.assert_steady)
        if execs.failures:
            raise Harm(f"execs failed while no replica did: {execs.failures}")

    def _until_busily(self, check):
        def meanwhile():
            self._run.workload.keep_busy()
            return check()

        self._run.until(meanwhile)

    def _execs(self, title):
        self._run.replicas.execs[title].append(execs := Execs((self._keeper, PROBE)))
        return execs

    @property
    def _keeper(self):
        return self._run.workload.users[KEEPER].tenant
