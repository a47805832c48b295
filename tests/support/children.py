"""A stack whose instances list their own children, and the children that tests give them."""

from tests.support.kubectl import ready
from tests.support.stacks import Stack
from tests.support.waiting import eventually

KEEP = {"tenantry.dev/prune": "false"}
POD = {"containers": [{"name": "main", "image": "localhost/busybox:dev"}]}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
_LISTED = "{% for object in spec.objects %}\n---\n{{ object | to_yaml }}\n{% endfor %}"


def listing(host, kind, **options):
    return Stack(host, kind, {"all.yaml.j2": _LISTED}, allowClusterScope=True, **options).install()


def child(api_version, kind, name, namespace=None, annotations=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}}
    metadata |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def note(name, namespace=None, annotations=None, **fields):
    return child("v1", "ConfigMap", name, namespace, annotations, **fields)


def uid_of(cluster, kind, name, namespace="default"):
    """None once it is being deleted."""
    metadata = (cluster.get(kind, name, namespace) or {}).get("metadata", {})
    return None if "deletionTimestamp" in metadata else metadata.get("uid")


def reference_to(obj):
    about = {field: obj["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **about}


def remove(stack, name, namespace):
    stack.host.api.delete(stack.kind, name, namespace)
    stack.host.wait_gone(stack.kind, name, namespace)


def settled(stack, name, namespace):
    """Its Ready condition, once that is about its present spec."""

    def check():
        instance = stack.host.get(stack.kind, name, namespace)
        assert ready(instance).get("observedGeneration") == instance["metadata"]["generation"]
        return ready(instance)

    return eventually(check)


def left_behind(host, namespace):
    """The rows of that table in `tenantry status`, by their first column."""
    text = host.cli("status", "-n", namespace).stdout.partition("LEFT BEHIND")[2]
    return {line.split()[0]: line for line in text.splitlines()[1:]}
