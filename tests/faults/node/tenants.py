"""The users of tenants. An app is a claim, a pod that writes to it, and a Service."""

import base64
import secrets

from tenantry.api.wellknown import workload_namespace_name
from tenantry.apply.objects.pods import is_ready
from tenantry.kube.objects import Key, dig
from tests.faults.convergence import assert_ready
from tests.faults.manifests import KEEPER, SHOP
from tests.faults.node.users import User, put
from tests.faults.safety import Harm
from tests.support import workers
from tests.support.api import Api
from tests.support.host import Tenant
from tests.support.kubectl import ready
from tests.support.objects import cluster_version, namespace_named, virtual_cluster
from tests.support.workloads import claim, container, pod, service, shell, thing

APPS, PROBE = "apps", "probe"
_KINDS = ("pods", "services", "pvc")
_MOST_APPS = 3


def app(name, **claimed):
    mounted = {
        "containers": [container(volumeMounts=[{"name": "data", "mountPath": "/data"}])],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    }
    labels = {"labels": {"app.kubernetes.io/name": name}}
    return claim(name, APPS, **claimed), pod(name, APPS, labels, **mounted), service(name, APPS)


def names(objects):
    return sorted(Key.of(obj).name for obj in objects)


class TenantUser(User):
    version_spec: dict = {}  # noqa: RUF012
    is_diverted = True
    tenant = None

    def __init__(self, run, seed):
        super().__init__(run, seed)
        self.version = f"{SHOP}-{self.name}"
        self.apps, self.notes = {}, {}

    def begin(self):
        self.host.apply(cluster_version(self.version, **self.version_spec))
        self.come()
        self.add_app()

    def end(self):
        self.go()
        self.host.api.delete("clusterversion", self.version)
        self.until(lambda: not self.host.get("clusterversion", self.version))

    def come(self):
        self.host.apply(virtual_cluster(self.name, SHOP, clusterVersionName=self.version))
        if self.is_diverted:
            root = self.until(lambda: dig(self.object(), "status", "clusterNamespace"))
            self.until(lambda: self.host.get("secret", "admin-kubeconfig", root))
            self.until(lambda: self.host.get("secret", "apiserver-ca", root))
            self.run.diversion.add_tenant(root)
        # It keeps this first kubeconfig.
        tenant = Tenant(self.host, self.wait_ready())
        tenant.api = Api(tenant.kubeconfig, keep_alive=True)
        self.tenant = tenant
        self.put(namespace_named(APPS))
        self.did("tenant created")

    def go(self):
        for volume in self.apps.values():
            volume.is_given_up = True
        self.tenant, self.apps, self.notes = None, {}, {}
        self.host.api.delete("vc", self.name, SHOP)
        self.until(lambda: not self.object())
        self.did("tenant deleted")

    def object(self):
        return self.host.get("vc", self.name, SHOP)

    def change(self, patch):
        self.host.api.patch("vc", self.name, patch, SHOP)

    def wait_ready(self):
        def is_up():
            assert_ready(obj := self.object())
            return obj

        return self.until(is_up)

    def wait_for(self, reason):
        def has_it():
            assert (condition := ready(self.object())).get("reason") == reason, condition
            return True

        self.until(has_it)

    def put(self, *objects):
        self.until(lambda: put(self.tenant, *objects))

    def delete(self, name, *kinds):
        def are_gone():
            left = [kind for kind in kinds if self.tenant.api.delete(kind, name, APPS)]
            assert not left, f"{left} {name} stay"
            return True

        self.until(are_gone)

    def add_app(self):
        if len(self.apps) >= _MOST_APPS:
            self.delete_app()
        name = self.new_name("app")
        self.apps[name] = self.run.files.new_volume(f"the claim {name} of {self.name}")
        self.put(*app(name))
        self.did("claim created")
        self.write_file(name)

    def delete_app(self):
        if len(self.apps) > 1:
            self.apps.pop(name := self.random.choice(sorted(self.apps))).is_given_up = True
            self.delete(name, *_KINDS)
            self.did("claim deleted")

    def replace_pod(self):
        self.delete(name := self.random.choice(sorted(self.apps)), "pods")
        self.put(app(name)[1])
        self.did("pod replaced")
        self.write_file(name)

    def write_file(self, name=None):
        name, (file, text) = name or self.random.choice(sorted(self.apps)), self.new_file()
        self.until(lambda: self._shell(name, f"echo {text} >/data/{file} && echo written"))
        self.run.files.record(self.apps[name], file, text)
        self.did("file written")

    def write_note(self):
        name, text = self.new_name("note"), secrets.token_hex(16)
        self.put(thing("v1", "Secret", name, APPS, stringData={"text": text}))
        self.notes[name] = text
        self.did("Secret written")

    def check_notes(self):
        """Returns how many Secrets were read back."""
        [notes] = self.until(lambda: [self.tenant.api.list("secrets", APPS)])
        found = {Key.of(n).name: base64.b64decode(n["data"]["text"]).decode() for n in notes}
        if found != self.notes:
            raise Harm(f"{self.name} has the Secrets {sorted(found)}, not {sorted(self.notes)}")
        return len(found)

    def check_files(self):
        """As its pods see them. Returns how many were read."""
        for name, volume in self.apps.items():
            lines = self.until(lambda: self._shell(name, "cd /data; grep -H . *; echo ."))  # noqa: B023
            found = dict(line.split(":") for line in lines.splitlines()[:-1])
            if found != volume.files:
                raise Harm(f"the pod of {volume.title} sees {found}, not {volume.files}")
        return sum(len(volume.files) for volume in self.apps.values())

    @property
    def serves(self):
        return self.tenant is not None

    def assert_converged(self):
        assert_ready(obj := self.object())
        assert len(obj["status"]["conditions"]) == 1, obj["status"]["conditions"]
        found = {kind: self.tenant.api.list(kind, APPS) for kind in _KINDS}
        assert all(names(objects) == sorted(self.apps) for objects in found.values()), self.name
        assert all(map(is_ready, found["pods"])), [p["status"] for p in found["pods"]]
        assert all(c["status"]["phase"] == "Bound" for c in found["pvc"])
        self.assert_copied(found)

    def assert_copied(self, found):
        namespace = workload_namespace_name(self.tenant.root, APPS)
        copies = {kind: self.host.api.list(kind, namespace) for kind in _KINDS}
        assert all(names(objects) == sorted(self.apps) for objects in copies.values()), self.name
        for kind, field in (("services", ("spec", "clusterIP")), ("pods", ("status", "podIP"))):
            assert [dig(o, *field) for o in found[kind]] == [dig(o, *field) for o in copies[kind]]

    def _shell(self, name, script):
        found = self.tenant.get("pod", name, APPS)
        assert is_ready(found), (name, found["status"])
        return shell(self.tenant, name, script, APPS)


class Keeper(TenantUser):
    """Its control plane and its pod `probe` run undisturbed from start to end."""

    name = KEEPER

    def begin(self):
        super().begin()
        self.put(pod(PROBE))
        self.until(lambda: shell(self.tenant, PROBE, "echo heard"))
        self._undisturbed = self._lasting_pods()

    def steps(self):
        apps = (self.add_app, self.add_app, self.delete_app, self.replace_pod, self.move_volume)
        return self.shuffled(*apps, self.write_file, self.write_note)

    def move_volume(self):
        """To a new claim. With `Retain`, its files have to outlast even the old one's deletion."""
        old, new = self.random.choice(sorted(self.apps)), self.new_name("app")
        volume = self.until(lambda: self.tenant.get("pvc", old, APPS)["spec"]["volumeName"])
        self._change_volume(volume, persistentVolumeReclaimPolicy="Retain")
        self.delete(old, *_KINDS)
        self.until(lambda: dig(self.tenant.get("pv", volume), "status", "phase") == "Released")
        self._change_volume(volume, claimRef=None)
        self.apps[new] = self.apps.pop(old)
        self.put(*app(new, volumeName=volume))
        self.write_file(new)
        self._change_volume(volume, persistentVolumeReclaimPolicy="Delete")
        self.did("volume retained and claimed again")

    def check_notes(self):
        if (pods := self._lasting_pods()) != self._undisturbed:
            raise Harm(f"pods of {self.name} were replaced: {pods} were {self._undisturbed}")
        return super().check_notes()

    def _change_volume(self, name, **spec):
        self.until(lambda: self.tenant.api.patch("pv", name, {"spec": spec}))

    def _lasting_pods(self):
        namespaces = (self.tenant.root, workload_namespace_name(self.tenant.root, "default"))
        pods = (pod for namespace in namespaces for pod in self.host.api.list("pods", namespace))
        return {Key.of(pod).name: pod["metadata"]["uid"] for pod in pods}


class Visitor(TenantUser):
    """It comes from the pool, falls asleep, is woken by a request, and goes."""

    name = "visitor"
    version_spec = {"pool": {"size": 1}}  # noqa: RUF012
    # The operator would pass the request that wakes it through the relay.
    is_diverted = False
    eagerness = 0.6
    is_asleep = False

    def begin(self):
        self.host.apply(cluster_version(self.version, **self.version_spec))

    def steps(self):
        return [self.come, self.add_app, self.write_note, self.doze, self.wake, self.go]

    def come(self):
        self.until(self._spares)
        super().come()
        self.run.workload.done["tenant from the pool"] += self.tenant.root.endswith("-pool")

    def doze(self):
        self.change({"spec": {"sleepAfter": "10s"}})
        self.wait_for("Asleep")
        self.is_asleep = True
        self.did("tenant asleep")

    def wake(self):
        self.check_notes()
        self.is_asleep = False
        self.change({"spec": {"sleepAfter": None}})
        self.wait_ready()
        self.check_files()
        self.did("tenant woken by a request")

    def go(self):
        if self.tenant:
            super().go()

    @property
    def serves(self):
        return super().serves and not self.is_asleep

    def assert_converged(self):
        if self.tenant and self.is_asleep:
            assert ready(self.object())["reason"] == "Asleep"
            for namespace in (self.tenant.root, workload_namespace_name(self.tenant.root, APPS)):
                assert not self.host.api.list("pods", namespace)
        elif self.tenant:
            super().assert_converged()
        assert self._spares() == 1

    def _spares(self):
        return dig(self.host.get("clusterversion", self.version), "status", "pool", "ready")


class Edge(TenantUser):
    """It has nodes of its own, whose signing requests and add-ons the operator looks after."""

    name = "edge"
    version_spec = {"nodes": {}}  # noqa: RUF012
    eagerness = 0.3

    def come(self):
        super().come()
        self._worker = self._join()

    def go(self):
        for volume in self.apps.values():
            volume.is_given_up = True
        self.run.outside(workers.remove_workers, self.host, self.name, SHOP)
        super().go()

    def steps(self):
        return self.shuffled(self.add_app, self.write_note, self.delete_add_on, self.try_a_worker)

    def delete_add_on(self):
        self.until(lambda: self.tenant.api.delete("configmap", "coredns", "kube-system"))
        self.until(lambda: self.tenant.get("configmap", "coredns", "kube-system"))
        self.did("add-on deleted")

    def try_a_worker(self):
        worker = self._join()
        self.run.outside(worker.remove)
        self.until(lambda: not self.tenant.api.delete("node", worker.name))

    def assert_copied(self, found):
        assert names(self.tenant.api.list("nodes")) == [self._worker.name]
        assert self.object()["status"]["nodes"] == {"total": 1, "ready": 1}
        assert not self.host.get("ns", workload_namespace_name(self.tenant.root, APPS))

    def _join(self):
        """Until its kubelet has a certificate that the API server trusts."""
        worker = self.run.outside(workers.add_worker, self.tenant)
        health = f"/api/v1/nodes/{worker.name}/proxy/healthz"
        self.until(lambda: self.tenant("get", "--raw", health))
        self.did("worker joined")
        return worker
