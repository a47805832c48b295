"""The user of Helm releases with real pods: each has a volume, to which its hooks write."""

from tenantry.kube import kinds
from tests.faults.convergence import assert_ready, assert_releases, listed
from tests.faults.manifests import HOME, SHOP
from tests.faults.node.tenants import names
from tests.faults.node.users import User
from tests.faults.safety import Harm
from tests.support.objects import namespace_named
from tests.support.stacks import CHART_YAML, Stack

BLOGS = f"{SHOP}-blogs"
_POD = """
      terminationGracePeriodSeconds: 0
      volumes: [{name: data, persistentVolumeClaim: {claimName: {{ .Release.Name }}}}]
      containers:
        - name: main
          image: localhost/busybox:dev
          volumeMounts: [{name: data, mountPath: /data}]"""
_TEMPLATE = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{ .Release.Name }}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}, file: {{ .Values.file }}}}
    spec:POD
          command: [sleep, "86400"]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: NeverPOD
          command: [sh, -c, "echo {{ .Values.text }} >>/data/{{ .Values.file }}"]
""".replace("POD", _POD)


class Blogger(User):
    name = "blogs"
    eagerness = 0.7

    def __init__(self, run, seed):
        super().__init__(run, seed)
        files = {"Chart.yaml": CHART_YAML, "templates/blog.yaml": _TEMPLATE}
        self._stack = Stack(self.host, "Blog", files, engine="helm", trustInstances=True)
        self.apps = {}

    def begin(self):
        self.host.apply(namespace_named(BLOGS))
        self._stack.apply()
        self._wait_ready("stackconfiguration", "blog", HOME)
        self.install()

    def end(self):
        while self.apps:
            self.uninstall()
        self.until(lambda: not self.host.api.delete("stackconfiguration", "blog", HOME))

    def steps(self):
        return [self.install, *self.shuffled(self.upgrade, self.upgrade, self.uninstall)]

    def install(self):
        name = self.new_name("blog")
        self.apps[name] = self.run.files.new_volume(f"the claim of the release {name}")
        self._write(name)
        self.did("release installed")

    def upgrade(self):
        self._write(self.random.choice(sorted(self.apps)))
        self.did("release upgraded")

    def uninstall(self):
        self.apps.pop(name := self.random.choice(sorted(self.apps))).is_given_up = True
        self.until(lambda: not self.host.api.delete("blog", name, BLOGS))
        self.did("release deleted")

    def assert_converged(self):
        for kind in ("deployments", "pvc"):
            assert names(self.host.api.list(kind, BLOGS)) == sorted(self.apps)
        assert not self.host.api.list("jobs", BLOGS)
        assert_releases(listed(self.run, kinds.SECRETS, namespace=BLOGS), self.apps.keys())
        for name in self.apps:
            assert_ready(self.host.get("blog", name, BLOGS))

    def check_hook(self, file, text):
        paths = self.host.folder.node.glob(f"volumes/*/{file}")
        if (runs := [line for path in paths for line in path.read_text().split()]) != [text]:
            raise Harm(f"the hook that writes {file} has run {len(runs)} times")

    def _write(self, name):
        file, text = self.new_file()
        self.until(lambda: self._stack.put(name, BLOGS, file=file, text=text) or True)
        self._wait_ready("blog", name, BLOGS)
        self.check_hook(file, text)
        self.run.files.record(self.apps[name], file, text)

    def _wait_ready(self, *where):
        self.until(lambda: assert_ready(self.host.get(*where)) or True)
