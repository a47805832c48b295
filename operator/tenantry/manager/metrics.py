"""The metrics that all controllers share, in a registry of the manager's own."""

import collections
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tenantry.kube.cache.store import Store
from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.objects import Key, Object


class Objects(Collector):
    """Counts those that this replica serves, when Prometheus asks. So replicas' counts add up."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[Store, Callable[[Key], bool] | None]] = {}
        """By controller, with which keys are served if they are shared. Several may have one."""
        self.leads: Callable[[], bool] = lambda: True

    def served(self) -> Iterator[Object]:
        shared = {store: serves for store, serves in self.sources.values() if serves}
        for store in {store for store, _ in self.sources.values()}:
            serves = shared.get(store, lambda _: self.leads())
            yield from (obj for key, obj in store.objects.items() if serves(key))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        kinds = collections.Counter[str]()
        counts = collections.Counter[tuple[str, str]]()
        for obj in self.served():
            kinds[obj["kind"]] += 1
            # A KubeVirt has only upstream's conditions.
            verdict = find_condition(obj, READY) or find_condition(obj, "Available")
            if verdict and verdict.get("status") != "True":
                counts[obj["kind"], str(verdict.get("reason", ""))] += 1
        family = GaugeMetricFamily(
            "tenantry_objects", "Objects that this replica looks after.", labels=("kind",)
        )
        for kind, count in sorted(kinds.items()):
            family.add_metric((kind,), count)
        yield family
        family = GaugeMetricFamily(
            "tenantry_not_ready_objects", "Objects that are not Ready.", labels=("kind", "reason")
        )
        for labels, count in sorted(counts.items()):
            family.add_metric(labels, count)
        yield family


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.objects = Objects()
        self.registry.register(self.objects)
        self.reconcile_seconds = Histogram(
            "tenantry_reconcile_seconds",
            "How long a pass takes.",
            ["controller"],
            registry=self.registry,
        )
        self.leader = self.gauge("tenantry_leader", "1 while this replica leads.")
        self.shares = self.gauge("tenantry_shares", "The shares that this replica serves, of 120.")
        self.reconcile_errors = self._counter(
            "tenantry_reconcile_errors_total", "Passes that failed.", "controller"
        )
        self.queue_depth = self.gauge(
            "tenantry_queue_depth", "Keys that wait for a pass.", "controller"
        )
        self.api_requests = self._counter(
            "tenantry_api_requests_total",
            "Requests to the host's API server; code 0 means no answer.",
            "method",
            "code",
        )
        self.applied_objects = self._counter(
            "tenantry_applied_objects_total", "Objects that the applier changed.", "action"
        )

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, registry=self.registry)
