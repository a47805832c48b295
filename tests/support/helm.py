"""A release under the real helm, and one that a stack holds, which are asked the same questions."""

import json
import subprocess

from tenantry.programs.packages import HELM
from tests.support.engines import write
from tests.support.kubectl import ready
from tests.support.objects import namespace_named
from tests.support.waiting import eventually

_KINDS = ("configmaps", "secrets", "deployments", "pods")
_ENDS = {"Healthy": True}
_ENDS |= dict.fromkeys(("HookFailed", "RenderFailed", "Invalid", "RolledBack"), False)


class Release:
    """What can be seen of one, in a namespace of its own. A hook's pod is called `gate`."""

    def __init__(self, cluster, namespace, name, kinds=()):
        self.cluster, self.namespace, self.name = cluster, namespace, name
        self._kinds, self._uids = (*_KINDS, *kinds), set()
        if not cluster.get("namespace", namespace):
            cluster.api.create(namespace_named(namespace))
        eventually(lambda: cluster.get("serviceaccount", "default", namespace))

    def command(self, *args):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.namespace}"]
        return [HELM.bin / "helm", *args, *flags]

    def helm(self, *args):
        result = subprocess.run(self.command(*args), capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def history(self):
        found = json.loads(self.helm("history", self.name, "-o=json"))
        return [(entry["revision"], entry["status"]) for entry in found]

    def uids(self):
        return {title: obj["metadata"]["uid"] for title, obj in self._objects().items()}

    def seen(self):
        """Its objects, each as new or not since the last look, and all that helm tells."""
        objects = {}
        for title, obj in self._objects().items():
            metadata = obj["metadata"]
            marks = metadata.get("labels", {}) | metadata.get("annotations", {})
            objects[title] = {
                "is new": metadata["uid"] not in self._uids,
                "marks": {
                    k: v for k, v in marks.items() if not k.startswith(("tenantry.", "depl"))
                },
                "content": None if title.startswith("pods") else obj.get("data", obj.get("spec")),
            }
            self._uids.add(metadata["uid"])
        return json.loads(json.dumps(objects | self._told()).replace(self.namespace, "NAMESPACE"))

    def _objects(self):
        return {
            f"{kind}/{obj['metadata']['name']}": obj
            for kind in self._kinds
            for obj in self.cluster.api.list(kind, self.namespace)
            if obj["metadata"]["name"] != "kube-root-ca.crt"
            and obj.get("type") != "helm.sh/release.v1"
        }

    def _told(self):
        if not (listed := json.loads(self.helm("list", "-o=json"))):
            return {}
        history = json.loads(self.helm("history", self.name, "-o=json"))
        for entry in (*listed, *history):
            del entry["updated"]
            if entry["status"] == "failed":  # Helm quotes an error, which may hold a value.
                entry.pop("description", None)
        status = json.loads(self.helm("status", self.name, "-o=json"))
        told = {"list": listed, "history": history, "status": status["info"]["status"]}
        for subject in ("values", "manifest", "hooks", "notes"):
            told[f"get {subject}"] = self.helm("get", subject, self.name)
        return told

    def _until(self, outcome, gate):
        """Plays the kubelet meanwhile."""

        def is_over():
            pod = self.cluster.get("pod", "gate", self.namespace) or {}
            if pod.get("status", {}).get("phase") == "Pending":
                status = {"status": {"phase": gate}}
                self.cluster.api.patch("pod", "gate", status, self.namespace, "status")
            found = outcome()
            return found is not None and [found]

        return eventually(is_over)[0]


class UnderHelm(Release):
    def __init__(self, cluster, namespace, name, folder, files, *flags, kinds=()):
        super().__init__(cluster, namespace, name, kinds)
        self._folder, self._flags = write(folder, files), flags

    def upgrade(self, values, gate="Succeeded"):
        """Whether it has passed."""
        upgrade = ["upgrade", "--install", "--reset-values", self.name, self._folder, *self._flags]
        return self._run([*upgrade, "--set-json", json.dumps(values)], gate)

    refresh = upgrade

    def undo(self, values):
        deployed = [number for number, status in self.history() if status == "deployed"]
        return self._run(["rollback", "--no-hooks", self.name, str(deployed[-1])], None)

    def uninstall(self):
        return self._run(["uninstall", self.name], "Succeeded")

    def _run(self, args, gate):
        process = subprocess.Popen(self.command(*args, "--timeout=1m"), stdout=subprocess.DEVNULL)
        return self._until(process.poll, gate) == 0


class AsStack(Release):
    def __init__(self, cluster, namespace, name, stack, home=None, kinds=()):
        """With a `home` for the instance, `cluster` is a tenant there."""
        super().__init__(cluster, namespace, name, kinds)
        self.stack, self.home, self.annotations = stack, home or namespace, {}
        self._place = {"cluster": cluster.name, "namespace": namespace} if home else {}

    @property
    def instance(self):
        return self.stack.host.get(self.stack.kind, self.name, self.home)

    def put(self, values):
        instance = self.stack.instance(self.name, self.home, self.annotations)
        self.stack.host.apply(instance | {"spec": values | self._place})

    def upgrade(self, values, gate="Succeeded"):
        self.put(values)
        return self._until(self._outcome, gate)

    undo = upgrade

    def refresh(self, values):
        (before,) = self.instance["status"]["releases"]
        self.annotations["tenantry.dev/refresh"] = f"after {before['revision']}"
        self.put(values)
        self._until(
            lambda: self.instance["status"].get("releases") != [before] or None, "Succeeded"
        )
        return self._until(self._outcome, "Succeeded")

    def uninstall(self):
        self.stack.host.api.delete(self.stack.kind, self.name, self.home)
        return self._until(lambda: self.instance is None or None, "Succeeded")

    def orphan(self):
        self.stack.delete(self.name, "-n", self.home, "--cascade=orphan")

    def is_refused(self, says):
        return self.stack.fails(self.name, "NameTaken", says, self.home)

    def _outcome(self):
        condition = ready(instance := self.instance)
        is_current = condition.get("observedGeneration") == instance["metadata"]["generation"]
        return _ENDS.get(condition["reason"]) if is_current else None
