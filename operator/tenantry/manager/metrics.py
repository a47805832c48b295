"""The metrics that all controllers share, in a registry of the manager's own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tenantry.manager.readiness_metric import NotReadyObjects


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.not_ready = NotReadyObjects()
        self.registry.register(self.not_ready)
        self.reconcile_seconds = Histogram(
            "tenantry_reconcile_seconds",
            "How long a pass takes.",
            ["controller"],
            registry=self.registry,
        )
        self.leader = self.gauge("tenantry_leader", "1 while this replica runs the controllers.")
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
