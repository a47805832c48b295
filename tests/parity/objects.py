"""Manifests for scenarios, and views of what comes back. They have no namespace: a side adds it."""

from tenantry.kube.objects import dig, only
from tests.support import workloads
from tests.support.workloads import IDLE

# Stated, since a tenant gives defaults to a container that has none.
RESOURCES = {
    "requests": {"cpu": "10m", "memory": "16Mi"},
    "limits": {"cpu": "1", "memory": "128Mi"},
}
SERVE = f"hostname >/tmp/index.html; httpd -p 8080 -h /tmp; httpd -p 8081 -h /tmp; {IDLE}"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
RBAC = "rbac.authorization.k8s.io/v1"


def thing(api_version, kind, name, metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def container(script=IDLE, name="main", **fields):
    return workloads.container(script, name, **{"resources": RESOURCES, **fields})


def python(side, script, **fields):
    return container(image=side.python_image, command=["python", "-Suc", script], **fields)


def pod_spec(*containers, **spec):
    return {"containers": [*containers] or [container()], "terminationGracePeriodSeconds": 1} | spec


def pod(name, *containers, metadata=None, **spec):
    metadata = {"labels": {"app": name}, **(metadata or {})}
    return thing("v1", "Pod", name, metadata, spec=pod_spec(*containers, **spec))


def server(name, **spec):
    """It answers with its host name on two ports."""
    return pod(name, container(SERVE, ports=[{"name": "web", "containerPort": 8080}]), **spec)


def app(name):
    return {"matchLabels": {"app": name}}


def template(name, *containers, **spec):
    return {"metadata": {"labels": {"app": name}}, "spec": pod_spec(*containers, **spec)}


def workload(kind, name, *containers, **spec):
    spec = {"selector": app(name), "template": template(name, *containers), **spec}
    return thing("apps/v1", kind, name, spec=spec)


def job(name, script, **spec):
    pods = template(name, container(script), restartPolicy="Never")
    return thing("batch/v1", "Job", name, spec={"template": pods, **spec})


def service(name, metadata=None, **spec):
    usual = {"selector": {"app": name}, "ports": [{"name": "web", "port": 80, "targetPort": 8080}]}
    return thing("v1", "Service", name, metadata, spec=usual | spec)


def config_map(name, metadata=None, **data):
    return thing("v1", "ConfigMap", name, metadata, data=data)


def secret(name, **data):
    return thing("v1", "Secret", name, stringData=data)


def claim(name, size="1Mi", **spec):
    return thing(
        "v1", "PersistentVolumeClaim", name, spec=workloads.claim(name, size=size, **spec)["spec"]
    )


def mounting(script=IDLE, **fields):
    """A container that has the volume `data` at /data."""
    return container(script, volumeMounts=[{"name": "data", "mountPath": "/data"}], **fields)


def data(**source):
    return [{"name": "data", **source}]


def grant(namespace, account, verbs, resources):
    """A Role and its binding."""
    rule = {"apiGroups": [""], "verbs": verbs, "resources": resources}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
    role = {"kind": "Role", "name": account}
    return (
        thing(RBAC, "Role", account, rules=[rule]),
        thing(RBAC, "RoleBinding", account, subjects=[subject], roleRef=role),
    )


def uid(obj):
    return obj["metadata"]["uid"]


def name_of(obj):
    return obj["metadata"]["name"]


def owners(obj):
    return [owner["kind"] for owner in obj["metadata"].get("ownerReferences", [])]


def conditions(obj):
    listed = dig(obj, "status", "conditions", default=[])
    return {c["type"]: (c["status"], c.get("reason")) for c in listed}


def main_status(pod):
    return dig(pod, "status", "containerStatuses", default=[{}])[0]


def ending(state):
    assert "terminated" in state, f"the container has not ended: {state}"
    return only(state["terminated"], "exitCode", "reason", "message")


def counts(obj):
    """The numbers in a controller's status."""
    return {name: value for name, value in obj["status"].items() if isinstance(value, int)}
