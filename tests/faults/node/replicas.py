"""The chart's replicas during a run: their logs are kept, and they suffer one fault at a time."""

import threading
from collections import defaultdict
from contextlib import contextmanager, suppress

from tests.faults.manifests import HOME
from tests.support.shared_work import ChartReplicas


class NodeReplicas(ChartReplicas):
    tokens = frozenset()
    """Theirs are JSON web tokens, which are found by their shape."""

    def __init__(self, host, folder):
        super().__init__(host)
        self.execs = defaultdict(list)
        self._pod_logs = host.folder.node / "pod-logs"
        self._earlier = set(self._pod_logs.glob(f"{HOME}_*"))
        self._folder = folder
        self._turn = threading.Lock()

    def tend(self):
        self.spare_the_backoff()
        # The kubelet removes a log with its pod. A link has all that is written until then.
        for pod in set(self._pod_logs.glob(f"{HOME}_*")) - self._earlier:
            for log in pod.glob("*/*.log"):
                with suppress(FileExistsError, FileNotFoundError):
                    name = f"{pod.name.split('_')[1]}-{log.stem}-{log.stat().st_ino}.log"
                    (self._folder / name).hardlink_to(log)

    def logs(self, pod=""):
        return sorted(self._folder.glob(f"{pod}*.log"))

    @contextmanager
    def turn(self, until):
        """When they have got over the last fault. Yields their processes, by address."""

        def processes():
            pods = self.assert_rolled_out()
            self.assert_steady()
            return {pod["status"]["podIP"]: self.process_of(name) for name, pod in pods.items()}

        until(lambda: self._turn.acquire(timeout=0.5))
        try:
            yield until(processes)
        finally:
            self._turn.release()
