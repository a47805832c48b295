"""`tenantry stack init`, and what it prints."""

import os

from tenantry.kube import yaml
from tests.support.forks import tenantry
from tests.support.stacks import HOME


def write_folder(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def attempt_init(*args):
    return tenantry("stack", "init", *args, env={**os.environ, "KUBECONFIG": "/nonexistent"})


class Made:
    def __init__(self, *args):
        result = attempt_init(*args)
        assert result.returncode == 0, result.stderr
        self.text, self.notes = result.stdout, result.stderr
        self.objects = yaml.load_all(self.text, source="the output")
        self.name, self.spec = self.objects[0]["metadata"]["name"], self.objects[0]["spec"]
        [(key, self.entry)] = self.spec["behaviors"]["crds"].items()
        self.kind = key.partition(".")[0]
        self.resource = f"{self.entry['plural']}.example.com"
        roles = (obj for obj in self.objects if obj["kind"] == "ClusterRole")
        self.roles = {role["metadata"]["name"].rpartition(":")[2]: role for role in roles}

    @property
    def is_aggregated(self):
        return any("labels" in self.roles[name]["metadata"] for name in ("view", "edit"))

    def verbs(self, role, resource):
        rules = self.roles.get(role, {}).get("rules", ())
        return {v for rule in rules if resource in rule.get("resources", ()) for v in rule["verbs"]}

    def install(self, host):
        host("apply", "-f", "-", stdin=self.text)
        host.wait_ready("stackconfiguration", self.name, HOME)
        return self

    def instance(self, name, namespace, annotations=None, /, **spec):
        metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
        return {
            "apiVersion": "example.com/v1",
            "kind": self.kind,
            "metadata": metadata,
            "spec": spec,
        }
