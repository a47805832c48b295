"""Users who work side by side, each in a thread and from a seeded deck of their own."""

import itertools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tenantry.kube.objects import Key
from tests.faults.workload import STACKS_PART, Workload

WORKLOADS_PART, TENANTS_PART = "pods and volumes", "tenants and snapshots"
# Users who never rest would leave a starting replica no CPU.
_PAUSE_SECONDS = 12


class Dismissed(Exception):
    """The run has ended."""


def put(cluster, *objects):
    """A server-side apply, which can be sent again when its reply is lost."""
    for obj in objects:
        path = cluster.api.resource_of(obj).path(Key.of(obj)) + "?fieldManager=user&force=true"
        options = {"content_type": "application/apply-patch+yaml"}
        assert cluster.api.request("PATCH", path, obj, **options), f"{path} is not found"
    return True


class User:
    """A step waits for its own result, so the user knows at each moment what is there."""

    name: str
    eagerness = 1.0
    """The odds that it takes a step when a fault comes and it is idle."""

    def __init__(self, run, seed):
        self.run, self.host = run, run.host
        self.random = Random(f"{self.name} {seed}")
        self.has_done_all = False
        self._thread = ThreadPoolExecutor(1, self.name)
        self._orders = []
        self._deck = []
        self._numbers = itertools.count()
        self._is_dismissed = False

    def steps(self):
        """A deck of them, which is taken from its front."""
        raise NotImplementedError

    def order(self, work):
        self._orders.append(self._thread.submit(work))

    def is_idle(self):
        """It raises what has gone wrong."""
        while self._orders and self._orders[0].done():
            if error := self._orders.pop(0).exception():
                raise RuntimeError(f"the user of {self.name} has failed: {error!r}") from error
        return not self._orders

    def step(self):
        self._deck = self._deck or self.steps()
        step = self._deck.pop(0)
        self.has_done_all |= not self._deck

        def take():
            step()
            self.run.say(f"{self.name}: {step.__name__}")

        self.order(take)

    def dismiss(self):
        self._is_dismissed = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def until(self, check):
        def unless_dismissed():
            if self._is_dismissed:
                raise Dismissed

        return self.run.until(check, tend=unless_dismissed, who=self.name)

    def shuffled(self, *steps):
        return self.random.sample(steps, len(steps))

    def did(self, what):
        self.run.workload.done[what] += 1

    def new_name(self, stem):
        return f"{stem}{next(self._numbers)}"

    @staticmethod
    def new_file():
        return f"file-{secrets.token_hex(6)}", secrets.token_hex(16)


class Crowd(Workload):
    """These users, beside those of the stacks."""

    def __init__(self, host, random):
        super().__init__(host, random)
        self.users = {}
        self._eagerness = Random(random.random())
        self._next_step = 0

    def begin(self):
        for user in self.users.values():
            user.order(user.begin)
        super().begin()

    def step(self):
        super().step()
        for user in self.users.values():
            if self._eagerness.random() < user.eagerness and user.is_idle():
                user.step()

    def keep_busy(self):
        """While a fault lasts."""
        if time.monotonic() > self._next_step:
            self._next_step = time.monotonic() + _PAUSE_SECONDS
            self.step()

    def dismiss(self):
        while self.users:
            self.users.popitem()[1].dismiss()

    def stir(self, part):
        if part == STACKS_PART:
            self._some_instance()
        self.step()

    def beat(self, kind="Site"):
        super().beat(kind)
        super().beat("Addon")

    def are_idle(self):
        return all([user.is_idle() for user in self.users.values()])  # noqa: C419
