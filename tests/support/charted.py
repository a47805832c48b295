"""An operator that has only the chart's rights, and users who have only what they are bound to."""

import json
from contextlib import contextmanager

from tenantry.kube import yaml
from tenantry.kube.kinds import SERVICE_ACCOUNTS
from tenantry.kube.objects import Key
from tests.support.api import Api
from tests.support.chart import rendered
from tests.support.kubectl import DirectKubectl
from tests.support.stacks import HOME
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


def signed_in(host, name, namespace):
    """With a token of that service account, which has to exist."""
    path = f"{SERVICE_ACCOUNTS.path(Key(namespace, name))}/token"
    token = host.api.request("POST", path, {"spec": {"expirationSeconds": 7200}})["status"]["token"]
    config = yaml.load(host.kubeconfig.read_bytes(), source="kubeconfig")
    config["users"][0]["user"] = {"token": token}
    kubeconfig = host.folder.path / f"{namespace}.{name}.kubeconfig"
    kubeconfig.write_text(json.dumps(config))
    return DirectKubectl(kubeconfig, host.launcher, Api(kubeconfig, host.network, token=token))


def user_with(host, role, namespace):
    """Somebody who has that ClusterRole in that namespace, and nothing else."""
    name = f"user-{role.rpartition(':')[2]}"
    host.api.create(SERVICE_ACCOUNTS.new(Key(namespace, name)))
    subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    host.api.create(binding(name, f"ClusterRole/{role}", subject, namespace=namespace))
    return signed_in(host, name, namespace)


def binding(name, role, *subjects, **metadata):
    kind, _, role = role.partition("/")
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": name, **metadata},
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": list(subjects),
    }


def may(user, verb, resource, namespace="", **more):
    resource, _, group = resource.partition(".")
    attributes = {"verb": verb, "resource": resource, "group": group, "namespace": namespace}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = {"spec": {"resourceAttributes": attributes | more}}
    return user.api.request("POST", path, review)["status"]["allowed"]


@contextmanager
def charted_operator(host, controllers="stacks"):
    """Yields a function that starts it."""
    kinds = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    objects = rendered("--set-json", f"controllers={json.dumps(controllers)}")
    objects = [obj for obj in objects if obj["kind"] in kinds]
    if not host.get("namespace", HOME):
        host("create", "namespace", HOME)
    host.apply(*objects)
    operator = signed_in(host, "tenantry", HOME)
    eventually(lambda: may(operator, "get", "leases.coordination.k8s.io", HOME))
    flags = ("--install-crds=false", "--stack-kinds-role=tenantry-stack-kinds")
    env = {"KUBECONFIG": str(operator.kubeconfig)}
    try:
        yield lambda: host.start_operator(f"--controllers={controllers}", *flags, env=env)
    finally:
        host.kill_operators()
        for obj in objects:
            host.api.delete(obj["kind"], obj["metadata"]["name"], HOME)
