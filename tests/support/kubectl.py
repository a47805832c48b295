"""The real kubectl, aimed at one cluster."""

import base64
import json
import subprocess

from tenantry.programs.packages import KUBECTL
from tests.support.waiting import eventually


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
