"""Takes from a shared host what a test or a file has added, so that the next finds it as it was."""

import time
from contextlib import contextmanager, suppress

from tenantry.kube.objects import Key
from tests.support.host import CHECKOUT
from tests.support.waiting import eventually

# What is in a namespace whose name begins so belongs to the whole session.
SHARED = "shared"
OUR_CRDS = sorted((CHECKOUT / "manifests/crds").glob("*.yaml"))

_TENANTS, _CRDS = "virtualclusters", "customresourcedefinitions"
# In the order in which they are deleted.
AFTER_A_TEST = (_TENANTS, "clustersnapshots", "stackconfigurations", "clusterversions", _CRDS, "ns")
AFTER_A_FILE = (
    "validatingadmissionpolicybindings",
    "validatingadmissionpolicies",
    "validatingwebhookconfigurations",
    "mutatingwebhookconfigurations",
    *AFTER_A_TEST,
    *("clusterrolebindings", "clusterroles", "persistentvolumes", "storageclasses", "nodes"),
    *("deployments", "statefulsets", "jobs", "pods", "persistentvolumeclaims", "services"),
    *("rolebindings", "roles", "serviceaccounts", "resourcequotas", "configmaps", "secrets"),
    "events",
)
_OUR_GROUPS = ("tenancy.x-k8s.io", "tenantry.dev", "stacks.crossplane.io", "kubevirt.io")
_PATIENCE = 5


@contextmanager
def removing_what_is_added(host, kinds):
    before = {kind: _present(host, kind) for kind in kinds}
    yield
    host.clock.reset()
    for crd in _present(host, _CRDS) - before[_CRDS]:
        with suppress(AssertionError):  # It may never have been served.
            _remove(host, crd.name, {*map(Key.of, host.api.list(crd.name, metadata_only=True))})
    for kind in kinds:
        added = _present(host, kind) - before[kind]
        if kind == _TENANTS:
            _remove_tenants(host, added)
        else:
            _remove(host, kind, added, wait=kind not in ("ns", "events"))
    host.api.forget_kinds()


def _present(host, kind):
    """Of most kinds, only `default` is looked at: other namespaces go whole."""
    namespace = "" if kind in AFTER_A_TEST else "default"
    keys = map(Key.of, host.api.list(kind, namespace, metadata_only=True))
    return {key for key in keys if not _stays(kind, key)}


def _stays(kind, key):
    if kind == _CRDS:
        return key.name.endswith(_OUR_GROUPS)
    if key.namespace:
        return key.namespace.startswith(SHARED)
    return key.name.startswith((SHARED, "tenantry"))


def _remove_tenants(host, keys):
    """Always by an operator, since their processes must end."""
    if keys and not host.has_usual_operator:
        host.kill_operators()
        host.start_usual_operator()
    unprotected = {"metadata": {"annotations": {"tenantry.dev/protect": None}}}
    for key in keys:
        host.api.patch(_TENANTS, key.name, unprotected, key.namespace)
        host.api.delete(_TENANTS, key.name, key.namespace)
    eventually(lambda: not keys & _present(host, _TENANTS))


def _remove(host, kind, keys, *, wait=True):
    """A finalizer that nobody takes off, as when a hook waits for a kubelet, is overruled."""
    for key in keys:
        with suppress(AssertionError):  # A namespace that is already going answers with a conflict.
            host.api.delete(kind, key.name, key.namespace)
    has_operator = any(operator.process.poll() is None for operator in host.operators)
    deadline = time.monotonic() + (_PATIENCE if has_operator or kind == _CRDS else 0)

    def are_gone():
        left = [key for key in keys if host.api.get(kind, key.name, key.namespace)]
        for key in left if time.monotonic() > deadline else ():
            host.api.patch(kind, key.name, {"metadata": {"finalizers": None}}, key.namespace)
        return not left

    if wait:
        eventually(are_gone)
