"""The users of stacks, who create, change and delete things in an order that the seed decides.

A step changes `wanted`, and `push` tells the API server, as far as that is possible yet.
"""

import itertools
from collections import Counter
from contextlib import suppress

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.kube.objects import Key, is_deleting
from tenantry.kube.problems import Transient
from tests.faults import manifests
from tests.faults.manifests import HOME, SQUATTED, STACKS

STACKS_PART = "stacks and inventories"
_BEATING = 5


def name_of(obj):
    return obj["kind"], Key.of(obj)


def configuration_of(kind):
    return "StackConfiguration", Key(HOME, kind.lower())


class Workload:
    resources = (CONFIGURATIONS, *STACKS.values())

    def __init__(self, host, random):
        self.wanted = {}
        self.done = Counter()
        """What the API server has accepted, by kind and verb."""
        self._host = host
        self._random = random
        self._sent = {}
        self.doomed = set()
        self._words = (f"w{number}" for number in itertools.count())
        self._beats = itertools.count()
        self._deck = []
        self._resources = {resource.kind: resource for resource in self.resources}

    def begin(self):
        for kind in STACKS:
            self._want(manifests.configuration(kind, next(self._words)))
            self._want(self._instance(kind, "one"))
        self.squat()

    def squat(self):
        self._want(manifests.configuration("Site", next(self._words)))
        self._want(manifests.instance("Site", SQUATTED, ["a"], "mine"))

    def step(self):
        """From a deck, so that even a short run has steps of each sort."""
        if not self._deck:
            self._deck = self._steps()
            self._random.shuffle(self._deck)
        self._deck.pop()()
        self.push()

    def stir(self, part):
        self._some_instance()
        self.push()

    def beat(self, kind="Site"):
        """Gives each replica in turn something to write, and leaves the seeded order alone."""
        beat = next(self._beats)
        name = f"beat{beat % _BEATING}"
        self._want(manifests.instance(kind, name, ["a", f"b{beat}"], f"b{beat}"))
        self.push()

    def end(self):
        for name in list(self.wanted):
            self._drop(name)

    def push(self):
        """Whether all has been told. A name is free again only once its last holder has gone."""
        for name in sorted(self.doomed, key=lambda name: name[0] not in STACKS):
            with suppress(Transient):
                self._delete(name)
        for name, obj in self.wanted.items():
            waits = {name, configuration_of(name[0])} & self.doomed
            if self._sent.get(name) != obj and not waits:
                with suppress(Transient):
                    self._host.call(self._apply(obj))
                    self.done[f"{name[0]} {'changed' if name in self._sent else 'created'}"] += 1
                    self._sent[name] = obj
        return not self.doomed and self._sent == self.wanted

    def _apply(self, obj):
        return self._host.client.request(
            "PATCH",
            self._resources[obj["kind"]].path(Key.of(obj)),
            params={"fieldManager": "user", "force": "true"},
            body=obj,
            content_type="application/apply-patch+yaml",
        )

    def _delete(self, name):
        client, resource = self._host.client, self._resources[name[0]]
        live = self._host.call(client.get(resource, name[1], metadata_only=True))
        if live is None:
            self.doomed.remove(name)
        elif not is_deleting(live):
            self._host.call(client.delete_object(resource, live))
            self.done[f"{name[0]} deleted"] += 1

    def _want(self, obj):
        self.wanted[name_of(obj)] = obj

    def _drop(self, name):
        del self.wanted[name]
        self._sent.pop(name, None)
        self.doomed.add(name)

    def _change_or_drop(self, obj, odds_of_dropping):
        if name_of(obj) in self.wanted and self._random.random() < odds_of_dropping:
            self._drop(name_of(obj))
        else:
            self._want(obj)

    def _steps(self):
        return [self._edition, self._chart_configuration] + [self._some_instance] * 12

    def _kinds(self):
        return [kind for kind in STACKS if configuration_of(kind) in self.wanted]

    def _edition(self):
        self._want(manifests.configuration(self._random.choice(self._kinds()), next(self._words)))

    def _chart_configuration(self):
        self._change_or_drop(manifests.configuration("Chart", next(self._words)), 0.7)
        if "Chart" not in self._kinds():
            for name in [name for name in self.wanted if name[0] == "Chart"]:
                self._drop(name)

    def _instance(self, kind, name):
        parts = sorted(self._random.sample("abcdef", self._random.randint(1, 4)))
        return manifests.instance(
            kind, name, ["a"] if name == SQUATTED else parts, next(self._words)
        )

    def _some_instance(self):
        kind = self._random.choice(self._kinds())
        name = self._random.choice(["one", "two", SQUATTED if kind == "Site" else "three"])
        self._change_or_drop(self._instance(kind, name), 0.4)
