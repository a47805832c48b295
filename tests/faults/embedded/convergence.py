"""What has to come true of `local` tenants and of KubeVirt once the faults stop."""

import re
import ssl
from urllib.parse import urlsplit

from cryptography import x509

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tests.faults import convergence
from tests.faults.convergence import listed
from tests.faults.embedded.workload import KUBEVIRT
from tests.faults.manifests import KEEPER, SHOP
from tests.support.host import processes_under
from tests.support.kubevirt.host import conditions

_PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager"]
_TEMPORARY = re.compile("tmp-webhook|-job|-backup-[0-9a-f]{8}")


def assert_converged(run):
    """The cheap checks come first, since this is asked again and again."""
    live = convergence.assert_all_exist(run)
    for name, obj in live.items():
        _assert_deployed(run, obj) if name == KUBEVIRT else convergence.assert_ready(obj)
    tenants = [obj for (kind, _), obj in live.items() if kind == "VirtualCluster"]
    [version] = listed(run, CLUSTER_VERSIONS)
    assert dig(version, "status", "tenants") == len(tenants)
    keeper = live.get(("VirtualCluster", Key(SHOP, KEEPER)))
    in_keeper = run.tenant_data.list(keeper, kinds.CONFIG_MAPS) if keeper else []
    convergence.assert_children(run, in_keeper, [Key.of(tenant).name for tenant in tenants])
    _assert_control_planes(run, tenants)
    run.replicas.assert_steady()
    everything = convergence.everything(run)
    convergence.assert_no_orphans(everything, {obj["metadata"]["uid"] for obj in live.values()})
    for name, obj in everything.items():
        if dig(obj, "metadata", "labels", "app.kubernetes.io/managed-by") == "virt-operator":
            assert KUBEVIRT in live, f"{name} is orphaned"
            assert not _TEMPORARY.search(name[1].name), f"{name} was only needed for a while"


def _assert_deployed(run, kubevirt):
    spec, status, found = kubevirt["spec"], kubevirt.get("status", {}), conditions(kubevirt)
    assert status.get("observedGeneration") == kubevirt["metadata"]["generation"], found
    assert (status["phase"], found["Available"]["reason"]) == ("Deployed", "AllComponentsReady")
    workloads = {
        Key.of(obj).name: obj["spec"]
        for resource in (kinds.DEPLOYMENTS, kinds.DAEMON_SETS)
        for obj in listed(run, resource, namespace="kubevirt")
    }
    assert workloads.keys() >= {"virt-api", "virt-controller", "virt-handler"}
    assert workloads["virt-controller"]["replicas"] == spec["infra"]["replicas"]
    for name in ("virt-api", "virt-controller", "virt-handler"):
        assert workloads[name]["template"]["spec"]["containers"][0]["image"].endswith(
            spec["imageTag"]
        )


def _assert_control_planes(run, tenants):
    folder = run.host.folder.tenants
    roots = {tenant["status"]["clusterNamespace"] for tenant in tenants}
    namespaces = {Key.of(obj).name for obj in listed(run, kinds.NAMESPACES)}
    assert {name for name in namespaces if name.startswith(f"{SHOP}-")} == roots
    assert {path.name for path in folder.glob("*")} == roots
    assert sorted(processes_under(folder).values()) == sorted(_PROGRAMS * len(roots))
    for tenant in tenants:
        endpoint = urlsplit(tenant["status"]["endpoint"])
        served = ssl.get_server_certificate((endpoint.hostname, endpoint.port), timeout=10)
        extensions = x509.load_pem_x509_certificate(served.encode()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        extra = [n for n in names.get_values_for_type(x509.DNSName) if n.endswith(".example.com")]
        assert extra == tenant["spec"].get("extraSANs", [])
