"""StackConfigurations and their instances, in few words."""

import json

from tests.support.waiting import eventually

HOME = "tenantry-system"
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CHART_YAML = "apiVersion: v2\nname: sample\nversion: 1.0.0\n"


def config_map_template(suffix="", **data):
    """`data` holds template text."""
    lines = "".join(f"\n  {key}: {text}" for key, text in data.items())
    name = "{{ metadata.name }}" + suffix
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:{lines}\n"


class Stack:
    """One configuration with one kind, whose name is also the configuration's."""

    def __init__(self, host, kind, files=None, *, engine="jinja2", crd=None, source=None, **spec):
        self.host, self.kind, self.name = host, kind, kind.lower()
        self.entry = {
            "schema": ANYTHING,
            "hooks": {"reconcile": [{"directory": ""}]},
            **(crd or {}),
        }
        self.behaviors = {
            "engine": {"type": engine},
            "source": source or {"files": files},
            "crds": {f"{kind}.example.com/v1": self.entry},
        }
        self.spec = {"behaviors": self.behaviors, **spec}
        self.namespace = HOME

    @property
    def manifest(self):
        entry = {field: value for field, value in self.entry.items() if value is not None}
        crds = dict.fromkeys(self.behaviors["crds"], entry)
        return {
            "apiVersion": "stacks.crossplane.io/v1alpha1",
            "kind": "StackConfiguration",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "spec": {**self.spec, "behaviors": {**self.behaviors, "crds": crds}},
        }

    def apply(self, files=None):
        if files is not None:
            self.behaviors["source"] = {"files": files}
        self.host.apply(self.manifest)
        return self

    def wait(self, **expected):
        return self.host.wait_ready("stackconfiguration", self.name, self.namespace, **expected)

    def install(self, files=None):
        self.apply(files).wait()
        return self

    def instance(self, name, namespace="default", annotations=None, **spec):
        metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
        return {
            "apiVersion": "example.com/v1",
            "kind": self.kind,
            "metadata": metadata,
            "spec": spec,
        }

    def put(self, name, namespace="default", **spec):
        self.host.apply(self.instance(name, namespace, **spec))

    def wait_for(self, name, namespace="default", **expected):
        return self.host.wait_ready(self.kind, name, namespace, **expected)

    def create(self, name, namespace="default", **spec):
        self.put(name, namespace, **spec)
        return self.wait_for(name, namespace)

    def fails(self, name, reason, says="", namespace="default"):
        return self.wait_for(name, namespace, status="False", reason=reason, says=says)

    def delete(self, name, *flags):
        self.host("delete", self.kind, name, *flags)


def data_of(cluster, name, namespace="default"):
    return (cluster.get("configmap", name, namespace) or {}).get("data")


def finish_job(host, name, phase, namespace="default"):
    """Plays the kubelet. Returns the Job's UID."""

    def its_pod():
        job = host.get("job", name, namespace)
        assert job
        uid = job["metadata"]["uid"]
        pods = host.list("pods", "-n", namespace, "-l", f"controller-uid={uid}")
        assert [pod["status"]["phase"] for pod in pods] == ["Pending"]
        return uid, pods[0]["metadata"]["name"]

    uid, pod = eventually(its_pod)
    status = json.dumps({"status": {"phase": phase}})
    host("patch", "pod", pod, "-n", namespace, "--subresource=status", "--type=merge", "-p", status)
    return uid
