"""The order of the faults, and those that strike a request. Each counts once it has really hit."""

import re
import threading
import time
from collections import Counter
from functools import partial

from aiohttp import web

_HOOKS = ("answer", "on_reply", "loses_reply", "on_chunk")
_LARGEST_VOLLEY = 8


def is_work(proxy, request):
    """The Lease is renewed all the time, and would draw every fault to itself."""
    return "/leases" not in request.path and not is_watch(request)


def is_write(proxy, request):
    return request.method != "GET" and is_work(proxy, request) and "/events" not in request.path


def is_watch(request):
    return "watch" in request.query


def swallows_an_event(proxy, request, chunk, is_passed_on):
    return (not is_passed_on and b"MODIFIED" in chunk and "/leases" not in request.path) or None


class Faults:
    """A subclass fills four tables, each from a fault's name to its odds and the fault.

    A `harsh` or a `mild` one returns once it has hit. A `quick` one is only armed, and an `ordered`
    one is left to a user, who counts it.
    """

    aims: dict[str, tuple[int, int]]
    """For each part of the workload: its odds, and the latest of its requests that is hit."""
    aiming_seconds = 3
    only = ""
    """A pattern that the names of the faults must match."""

    def __init__(self, run, random):
        self.landed = Counter()
        """What the requests that were hit were about."""
        self.ordered, self.harsh, self.mild, self.quick = {}, {}, {}, {}
        self._run = run
        self._random = random
        self._armed = []

    @property
    def kinds(self):
        kinds = self.ordered | self.harsh | self.mild | self.quick
        return {name: kind for name, kind in kinds.items() if re.search(self.only, name)}

    def part_of(self, proxy, request):
        raise NotImplementedError

    def attach(self, proxy):
        for hook in _HOOKS:
            setattr(proxy, hook, partial(self._fire, hook, proxy))

    def round(self, size):
        """Each kind once in a run, if there is room, and then mostly the quick ones.

        A replica looks afresh at the shares that it gains, which would hide an event that their
        last holder missed. So the faults that move shares come first.
        """
        odds = {name: weight for name, (weight, _) in self.kinds.items()}
        unseen = [name for name in odds if not self._run.hits[name]]
        deck = [*unseen, *self._random.choices([*odds], odds.values(), k=size)][:size]
        self._random.shuffle(deck)
        later = [partial(self._strike, name) for name in deck if name in self.mild]
        quick = [name for name in deck if name in self.quick]
        while quick:
            count = self._random.randint(1, _LARGEST_VOLLEY)
            later.append(partial(self._volley, quick[:count]))
            del quick[:count]
        self._random.shuffle(later)
        first = [self.ordered[name][1] for name in deck if name in self.ordered]
        return first + [partial(self._strike, n) for n in deck if n in self.harsh] + later

    def on_requests(self, is_chosen=lambda proxy: True):
        """The quick faults, by name."""

        def refusal(is_eligible, code, reason, headers=None):
            status = {"kind": "Status", "code": code, "reason": reason, "message": "injected"}
            reply = partial(web.json_response, status, status=code, headers=headers)
            return shot("answer", is_eligible, lambda proxy, request: reply())

        def shot(hook, is_eligible, effect):
            def is_target(proxy, request):
                return is_chosen(proxy) and is_eligible(proxy, request)

            return partial(self.aim, hook, is_target, effect)

        return {
            "409": (4, refusal(is_write, 409, "Conflict")),
            "429": (3, refusal(is_work, 429, "TooManyRequests", {"Retry-After": "1"})),
            "500": (4, refusal(is_work, 500, "InternalError")),
            "lost reply": (6, shot("loses_reply", is_write, lambda proxy, request: True)),
        }

    def arm(self, hook, fire):
        """`fire` is asked until it returns something, which is then the hook's result."""
        self._armed.append((hook, fire, has_hit := threading.Event()))
        return has_hit

    def disarm(self):
        self._armed.clear()

    def aim(self, hook, is_eligible, effect, part):
        """For one request: the nth about one part of the workload or, if that is quiet, any.

        Unaimed, nearly all would hit the stacks, which answer soonest.
        """
        left, aims_until = self._random.randint(1, self.aims[part][1]), None

        def fire(proxy, request):
            nonlocal left, aims_until
            if not is_eligible(proxy, request):
                return None
            aims_until = aims_until or time.monotonic() + self.aiming_seconds
            left -= self.part_of(proxy, request) == part
            if left and time.monotonic() < aims_until:
                return None
            self.landed[self.part_of(proxy, request)] += 1
            return effect(proxy, request)

        return self.arm(hook, fire)

    def after_a_write(self, effect, is_eligible=is_write):
        """When the server has carried one out, and its sender has not heard of it yet."""
        results, part = [], self._some_part()

        def keep(proxy, request):
            results.append(effect(proxy, request))
            return True

        has_hit = self.aim("on_reply", is_eligible, keep, part)
        self._run.workload.stir(part)
        self.wait_for(has_hit)
        return results[0]

    def wait_for(self, has_hit, meanwhile=lambda: None):
        """Keeps the operator busy until then."""

        def a_hit():
            meanwhile()
            if not has_hit.wait(0.3):
                self._run.workload.beat()
            return has_hit.is_set()

        self._run.until(a_hit)

    def silence(self, proxies):
        async def silence():
            for proxy in proxies:
                proxy.silence(is_watch)

        self._run.host.call(silence())

    def _some_part(self):
        return self._random.choices([*self.aims], [odds for odds, _ in self.aims.values()])[0]

    def _strike(self, name):
        self.kinds[name][1]()
        self._run.count(name)

    def _volley(self, names):
        """Several at once, so that one may hit the repair of another."""
        part = self._some_part()
        shots = [(name, self.quick[name][1](part)) for name in names]
        self._run.workload.stir(part)
        for name, has_hit in shots:
            self.wait_for(has_hit)
            self._run.count(name)

    def _fire(self, hook, proxy, *args):
        for shot in list(self._armed):
            if shot[0] == hook and (result := shot[1](proxy, *args)) is not None:
                self._armed.remove(shot)
                shot[2].set()
                return result
        return None
