"""The real kubectl, aimed at one cluster."""

import argparse
import base64
import json
import subprocess

from tenantry.programs.packages import KUBECTL
from tests.support.api import kind_of
from tests.support.waiting import eventually

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_APPLY = {"fieldManager": "kubectl-client-side-apply"}

_FLAGS = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
_FLAGS.add_argument("-n", "--namespace", default="default")
_FLAGS.add_argument("-A", "--all-namespaces", dest="namespace", action="store_const", const="")
_FLAGS.add_argument("-l", "--selector", default="")
_FLAGS.add_argument("--field-selector", default="")
_FLAGS.add_argument("--subresource", default="")


def ready(obj):
    conditions = (obj or {}).get("status", {}).get("conditions", [])
    return next((c for c in conditions if c.get("type") == "Ready"), {})


class Kubectl:
    def __init__(self, kubeconfig, launcher=()):
        self.kubeconfig = kubeconfig
        self.launcher = launcher

    def attempt(self, *args, stdin=None):
        cache = self.kubeconfig.parent / "kubectl-cache"
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]
        command = [*self.launcher, KUBECTL.bin / "kubectl", *flags, *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300)

    def __call__(self, *args, stdin=None):
        result = self.attempt(*args, stdin=stdin)
        assert result.returncode == 0, f"kubectl {args}: {result.stderr}"
        return result.stdout

    def refusal(self, *args, stdin=None):
        result = self.attempt(*args, stdin=stdin)
        assert result.returncode != 0, f"kubectl {args} was not refused"
        return result.stderr

    def get(self, kind, name, namespace="default"):
        flags = ("--ignore-not-found", "--show-managed-fields", "-o", "json")
        return json.loads(self("get", kind, name, "-n", namespace, *flags) or "null")

    def list(self, kind, *flags):
        return json.loads(self("get", kind, *flags, "-o", "json"))["items"]

    def apply(self, *objects):
        self("apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def patch(self, kind, name, patch, *flags):
        self("patch", kind, name, "--type=merge", "-p", json.dumps(patch), *flags)

    def secret(self, name, namespace="default"):
        data = self.get("secret", name, namespace)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def wait_ready(self, kind, name, namespace="default", *, status="True", reason=None, says=""):
        def check():
            obj = self.get(kind, name, namespace)
            condition = ready(obj)
            assert condition.get("status") == status, obj and obj.get("status")
            assert condition["observedGeneration"] == obj["metadata"]["generation"]
            assert reason in (None, condition["reason"]), condition
            assert says in condition["message"], condition
            return obj

        return eventually(check)

    def wait_gone(self, kind, name, namespace="default"):
        eventually(lambda: self.get(kind, name, namespace) is None)


class DirectKubectl(Kubectl):
    """Sends kubectl's plainest requests itself. Calling it still runs the real program."""

    def __init__(self, kubeconfig, launcher, api):
        super().__init__(kubeconfig, launcher)
        self.api = api

    def get(self, kind, name, namespace="default"):
        return self.api.get(kind, name, namespace)

    def list(self, kind, *flags):
        known, others = _FLAGS.parse_known_args(flags)
        if others or kind == "all":
            return super().list(kind, *flags)
        selectors = {"labelSelector": known.selector, "fieldSelector": known.field_selector}
        found = []
        for name in kind.split(","):
            resource = self.api.resource(name)
            for obj in self.api.list(name, known.namespace, **selectors):
                obj["metadata"].pop("managedFields", None)
                found.append({"apiVersion": resource.api_version, "kind": resource.kind, **obj})
        return found

    def patch(self, kind, name, patch, *flags):
        known, others = _FLAGS.parse_known_args(flags)
        if others:
            return super().patch(kind, name, patch, *flags)
        where = (known.namespace, known.subresource)
        patched = self.api.patch(kind, name, patch, *where, fieldManager="kubectl-patch")
        assert patched, f"there is no {kind} {name} to patch"
        return None

    def apply(self, *objects):
        for obj in objects:
            if obj["kind"] == "List" or not self._apply(obj):
                super().apply(obj)

    def _apply(self, obj):
        """False for what needs a strategic merge, which is left to kubectl."""
        metadata = obj["metadata"]
        name, namespace = metadata["name"], metadata.get("namespace") or "default"
        annotations = {**(metadata.get("annotations") or {}), _LAST_APPLIED: json.dumps(obj)}
        wanted = {**obj, "metadata": {**metadata, "annotations": annotations}}
        if (live := self.get(kind_of(obj), name, namespace)) is None:
            return self.api.create(wanted, **_APPLY)
        group = self.api.resource_of(obj).group
        if "." not in group or group.endswith(".k8s.io"):
            return False
        last = json.loads(live["metadata"].get("annotations", {}).get(_LAST_APPLIED, "{}"))
        last.setdefault("metadata", {}).setdefault("annotations", {})
        return self.api.patch(kind_of(obj), name, _merge_patch(last, wanted), namespace, **_APPLY)


def _merge_patch(last, wanted):
    if not (isinstance(last, dict) and isinstance(wanted, dict)):
        return wanted
    changes = {key: _merge_patch(last.get(key), value) for key, value in wanted.items()}
    return dict.fromkeys(last) | changes
