"""What both runs are: rounds of faults over a workload, each followed by all the checks."""

import textwrap
import time
from collections import Counter

from tenantry.kube import kinds
from tenantry.kube.problems import Transient
from tests.faults import safety
from tests.support.waiting import eventually

_PATIENCE = 300
_QUIET_SECONDS = 15


def _in_short(error):
    """Without pytest's account of the assertion, if it has a message."""
    return textwrap.shorten(str(error).partition("\nassert ")[0], 300)


class Run:
    """A subclass adds `workload`, `faults` and `replicas`."""

    faults_in_a_round: int
    not_the_workloads = frozenset()
    """The names of objects that are of the workload's kinds, but somebody else's."""

    def __init__(self, host, strangers):
        self.host = host
        self.strangers = [host.call(host.client.create(kinds.CONFIG_MAPS, o)) for o in strangers]
        self.history = []
        """Every state that was seen of Secrets, events and the operator's own kinds."""
        self.leases = []
        self.hits = Counter()
        self.checked = Counter()
        self.leaks = safety.Leaks()
        self._began = time.monotonic()

    def tend(self):
        """What has to be done all the while, such as restarting replicas."""

    def check_safety(self):
        """The checks that waiting cannot mend."""
        safety.check_strangers(self)
        self.checked["keys that stayed"] = safety.check_authorities(self)
        self.checked["secrets looked for"] = self.leaks.check(self)
        self.checked["shares that moved"] = safety.check_shares(self.leases)

    def assert_converged(self):
        raise NotImplementedError

    def until(self, check, *, tend=None, who="the run"):
        """Like `eventually`, but the run is tended meanwhile, and a long wait says why."""
        next_word = time.monotonic() + _QUIET_SECONDS

        def tended():
            nonlocal next_word
            try:
                (tend or self.tend)()
                result = check()
                assert result, f"for {check.__qualname__.replace('.<locals>', '')}"
                return result
            except (AssertionError, Transient, OSError) as error:
                if time.monotonic() > next_word:
                    next_word = time.monotonic() + _QUIET_SECONDS
                    self.say(f"{who} waits: {_in_short(error)}")
                raise AssertionError(error) from error

        return eventually(tended, _PATIENCE)

    def suffer(self, count=0, only=""):
        """By default one of each kind."""
        self.faults.only = only
        count = count or len(self.faults.kinds)
        while (left := count - self.hits.total()) > 0:
            for strike in self.faults.round(min(left, self.faults_in_a_round)):
                self.workload.step()
                strike()
            self.settle()
        assert len(self.hits) == min(count, len(self.faults.kinds))

    def count(self, fault):
        self.hits[fault] += 1
        self.say(f"{self.hits.total()}: {fault}")

    def settle(self):
        def is_settled():
            safety.check_strangers(self)
            time.sleep(0.4)
            self.assert_converged()
            return True

        self.until(is_settled)
        self.check_safety()
        self.say("settled")

    def say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}", flush=True)

    def report(self, **more):
        """The counts for the manual."""
        tables = {"faults": self.hits, "requests that were hit": self.faults.landed}
        tables |= {"users": self.workload.done, "checks": self.checked, **more}
        for title, counts in tables.items():
            self.say(f"{title}: {counts.total()} in all")
            for name, count in sorted(counts.items()):
                print(f"{count:15}  {name}")
