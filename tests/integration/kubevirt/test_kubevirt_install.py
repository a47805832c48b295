"""One install of v1.9.0, compared with what virt-operator made, and then lived with."""

import json
import re
from contextlib import contextmanager

import pytest
from cryptography import x509

from tenantry.kube.objects import Key, dig
from tenantry.kubevirt.api.names import BY_KIND
from tenantry.pki.certificates import is_signed_by
from tests.support.kubevirt.data import Data
from tests.support.kubevirt.host import conditions, virt_host, virtual_machine
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

OPERATOR = "system:serviceaccount:tenantry-system:tenantry"
ABSENT_ON_PURPOSE = {
    "ValidatingWebhookConfiguration/virt-operator-validator": "we serve no webhook",
    "Service/kubevirt-operator-webhook": "we serve no webhook",
    "Secret/kubevirt-operator-certs": "we serve no webhook",
    "Lease/virt-operator": "we have a Lease of our own",
}
DIFFERENT_ON_PURPOSE = {
    r".*/metadata/labels/tenantry.dev/owner-uid": "the applier's mark, by which it watches",
    r".*/metadata/annotations/tenantry.dev/owner": "the applier's mark, by which it watches",
    r".*/metadata/annotations/kubevirt.io/generation": "any edit would rewrite every object",
    r"Deployment/virt-(api|exportproxy)/spec/template/spec/containers/0/ports": (
        "server-side apply refuses a port that is listed twice"
    ),
}
NOT_RECORDED = (
    r".*/(status|metadata/(uid|resourceVersion|creationTimestamp|managedFields))",
    r"Service/.*/spec/clusterIPs?",
    r"CustomResourceDefinition/.*/schema/openAPIV3Schema",
)


@contextmanager
def installing(folder, upstream_data):
    # It logs only the operator's requests for the discovery of single groups.
    rule = {"level": "Metadata", "users": [OPERATOR], "nonResourceURLs": ["/apis/*"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
    (file := folder / "audit-policy.json").write_text(json.dumps(policy))
    flags = {"audit-policy-file": str(file), "audit-log-path": str(folder / "audit.log")}
    with virt_host(folder, Data(upstream_data), nodes=2, api_server_flags=flags) as host:
        host.operator = host.start_operator()
        host.install()
        yield host


@pytest.fixture(scope="module")
def installed(tmp_path_factory, upstream_data):
    """With a record of what was there before any test changed it."""
    with installing(tmp_path_factory.mktemp("virt"), upstream_data) as host:
        host.first_objects = [
            (obj, host.call(host.client.get(BY_KIND[obj["kind"]], Key.of(obj))))
            if obj["kind"] in BY_KIND
            else (obj, None)
            for obj in host.data.read("v1.9.0/installed.json.gz")
        ]
        host.first_discoveries = (host.folder.path / "audit.log").read_text()
        host.first_names, host.first_kubevirt = host.leftovers(), host.kubevirt()
        yield host


@pytest.fixture
def cluster(installed):
    """At rest, whatever the test before set rolling."""

    def has_rolled_out(workload):
        status, pods = workload["status"], ("replicas", "updatedReplicas", "availableReplicas")
        if workload["kind"] == "DaemonSet":
            pods = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        is_seen = status.get("observedGeneration") == workload["metadata"]["generation"]
        return is_seen and len({status.get(count) for count in pods}) == 1

    eventually(lambda: all(map(has_rolled_out, installed.list("deploy,ds", "-n", "kubevirt"))))
    installed.settle(installed.operator)
    installed.wait_deployed()
    return installed


def differences(theirs, ours, path):
    if any(re.fullmatch(pattern, path) for pattern in NOT_RECORDED):
        return
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for name in theirs.keys() | ours.keys():
            yield from differences(theirs.get(name), ours.get(name), f"{path}/{name}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif theirs != ours and not (theirs == "REDACTED" and ours):
        yield path


def test_kopf_does_not_follow_the_crds_of_the_install(cluster):
    assert '"/apis/kubevirt.io/v1"' in cluster.first_discoveries
    assert "/apis/instancetype.kubevirt.io/" not in cluster.first_discoveries


def test_the_objects_are_those_that_virt_operator_made(cluster):
    found, theirs = [], set()
    for obj, live in cluster.first_objects:
        title = f"{obj['kind']}/{obj['metadata']['name']}"
        theirs.add(title.lower())
        if obj["kind"] in BY_KIND:
            assert (live is None) == (title in ABSENT_ON_PURPOSE), title
            found += differences(obj, live or obj, title)
    explained = {p: [d for d in found if re.fullmatch(p, d)] for p in DIFFERENT_ON_PURPOSE}
    assert set(found) == {path for paths in explained.values() for path in paths}
    assert all(explained.values())

    ours = {
        re.sub(r"\.[^/]*/", "/", name, count=1) if "." in name.partition("/")[0] else name
        for name in cluster.first_names
    }
    assert {re.sub("-[-0-9a-f]{36}", "", name) for name in ours - theirs} == {
        "priorityclass/kubevirt-cluster-critical",
        "serviceaccount/kubevirt-operator",
        "secret/inventory",
        *(n for n in ours if n.startswith("configmap/kubevirt-install-strategy-")),
    }
    labels = cluster.get("namespace", "kubevirt")["metadata"]["labels"]
    assert labels["openshift.io/cluster-monitoring"] == "true"
    assert cluster.services.admitted >= 65 + 54


def test_the_kubevirt_reads_as_under_virt_operator(cluster):
    [theirs] = (o for o in cluster.data.read("v1.9.0/installed.json.gz") if o["kind"] == "KubeVirt")
    ours = cluster.first_kubevirt
    assert ours["metadata"]["finalizers"] == theirs["metadata"]["finalizers"]
    assert theirs["metadata"]["annotations"].items() <= ours["metadata"]["annotations"].items()
    for obj in (ours, theirs):
        status = obj["status"]
        del status["operatorVersion"], status["observedGeneration"]
        status["conditions"] = {
            name: (c["status"], c["reason"], c["message"]) for name, c in conditions(obj).items()
        }
        status["generations"] = sorted(
            (g for g in status["generations"] if g["name"] != "virt-operator-validator"),
            key=lambda entry: entry["name"],
        )
    assert ours["status"] == theirs["status"]


def test_status_counts_it_as_ready(cluster):
    assert re.search(r"^KubeVirt +1/1$", cluster.cli("status").stdout, re.MULTILINE)


def test_the_certificates_are_as_virt_operator_made_them(cluster):
    def load(name):
        return x509.load_pem_x509_certificate(cluster.secret(name, "kubevirt")["tls.crt"])

    def extension(certificate, kind):
        return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), [])

    for theirs in cluster.data.read("v1.9.0/certificates.json"):
        name = theirs["name"]
        if f"Secret/{name}" in ABSENT_ON_PURPOSE:
            continue
        ours, authority = load(name), load(theirs["signedBySecret"])
        assert is_signed_by(ours, authority)
        # X.509 allows 64 characters. One of upstream's has 75, and nobody compares it.
        subject = re.sub(r"@\d+", "@<unix time>", ours.subject.rfc4514_string())
        assert subject == theirs["subject"][: len("CN=") + 64]
        assert [n.value for n in extension(ours, x509.SubjectAlternativeName)] == theirs["dnsNames"]
        usages = [usage._name for usage in extension(ours, x509.ExtendedKeyUsage)]
        assert usages == theirs["extendedKeyUsage"]
        for usage in ("digital_signature", "key_encipherment", "key_cert_sign"):
            assert getattr(extension(ours, x509.KeyUsage), usage) == (usage in theirs["keyUsage"])
        assert extension(ours, x509.BasicConstraints).ca == theirs["isCA"]
        assert f"ECDSA {ours.public_key().curve.name}" == theirs["keyType"]
        assert ours.not_valid_before_utc == authority.not_valid_before_utc
        lifetime = ours.not_valid_after_utc - ours.not_valid_before_utc
        assert lifetime.total_seconds() == theirs["lifetimeSeconds"]
        assert b"BEGIN EC PRIVATE KEY" in cluster.secret(name, "kubevirt")["tls.key"]


def test_a_restart_writes_nothing_and_does_not_need_the_strategy(cluster):
    cluster.operator.kill()
    cluster("delete", "cm", "-n", "kubevirt", "-l", "kubevirt.io/install-strategy")
    cluster.operator = cluster.start_operator()
    cluster.settle(cluster.operator)
    assert cluster.operator.writes() == 0


def test_drift_is_repaired_and_its_generation_recorded(cluster):
    name = "virt-api-validator"
    before = cluster.get("validatingwebhookconfiguration", name)
    handler = cluster.own("daemonset", "virt-handler")["spec"]
    changes = [
        {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"},
        {"op": "add", "path": "/webhooks/1/objectSelector", "value": {"matchLabels": {"a": "b"}}},
    ]
    cluster(
        "patch", "validatingwebhookconfiguration", name, "--type=json", "-p", json.dumps(changes)
    )
    cluster("set", "env", "-n", "kubevirt", "daemonset/virt-handler", "ADDED=1")
    cluster("delete", "clusterrole/kubevirt-handler", "crd/plugins.plugin.kubevirt.io")
    cluster("delete", "virtualmachineclusterinstancetype/u1.small")

    def is_repaired():
        live = cluster.get("validatingwebhookconfiguration", name)
        assert live["webhooks"] == before["webhooks"]
        assert cluster.own("daemonset", "virt-handler")["spec"] == handler
        recorded = {
            g["name"]: g["lastGeneration"] for g in cluster.kubevirt()["status"]["generations"]
        }
        assert recorded[name] == live["metadata"]["generation"] > before["metadata"]["generation"]
        assert cluster.get("clusterrole", "kubevirt-handler")
        assert cluster.get("crd", "plugins.plugin.kubevirt.io")
        return cluster.get("virtualmachineclusterinstancetype", "u1.small")

    eventually(is_repaired)


def test_a_rollout_restart_is_not_undone(cluster):
    cluster("rollout", "restart", "-n", "kubevirt", "deployment/virt-controller")
    generation = cluster.own("deployment", "virt-controller")["metadata"]["generation"]
    entry = {"name": "virt-controller", "lastGeneration": generation}
    eventually(
        lambda: any(entry.items() <= g.items() for g in cluster.kubevirt()["status"]["generations"])
    )
    cluster.settle(cluster.operator)
    assert cluster.own("deployment", "virt-controller")["metadata"]["generation"] == generation


def test_an_edit_that_only_the_components_read_rewrites_nothing(cluster):
    cluster.settle(cluster.operator)
    applied = cluster.operator.metric("tenantry_applied_objects_total")
    cluster.change(configuration={"cpuModel": "Haswell"})
    cluster.wait_deployed()
    assert cluster.operator.metric("tenantry_applied_objects_total") == applied


def patches_and_flags_are_applied_once_and_one_that_fits_nothing_is_named(cluster):
    def patch(kind, name, patch_type, body):
        fields = {"resourceType": kind, "resourceName": name, "type": patch_type}
        return {**fields, "patch": json.dumps(body)}

    extra = {"name": "extra", "image": "extra"}
    patches = [
        patch(
            "daemonset",
            "virt-handler",
            "json",
            [{"op": "add", "path": "/spec/template/spec/initContainers/-", "value": extra}],
        ),
        patch("Service", "virt-exportproxy", "merge", {"spec": {"type": "NodePort"}}),
        patch("Deployment", "virt-apii", "merge", {"spec": {"paused": True}}),
    ]
    flags = {"api": {"Name": "MiXed"}}
    service = cluster.own("service", "virt-exportproxy")
    cluster.change(customizeComponents={"patches": patches, "flags": flags}, infra={"replicas": 1})
    assert "patches[2]" in conditions(cluster.wait_deployed())["PatchMatchesNothing"]["message"]
    cluster.change(configuration={"commonInstancetypesDeployment": {"enabled": False}})
    cluster.wait_deployed()

    pod = cluster.own("daemonset", "virt-handler")["spec"]["template"]["spec"]
    assert [c["name"] for c in pod["initContainers"]] == ["virt-launcher", "extra"]
    api = cluster.own("deployment", "virt-api")["spec"]["template"]["spec"]["containers"][0]
    assert api["command"] == ["virt-api", "--name", "MiXed"]
    patched = cluster.own("service", "virt-exportproxy")
    assert (patched["spec"]["type"], patched["metadata"]["uid"]) == (
        "NodePort",
        service["metadata"]["uid"],
    )
    assert not cluster.list("pdb,virtualmachineclusterinstancetypes", "-n", "kubevirt")


def a_patch_that_fails_is_named_and_changes_nothing(cluster):
    pods = cluster.pod_uids()
    body = json.dumps([{"op": "remove", "path": "/spec/nothing"}])
    bad = {"resourceType": "*", "resourceName": "virt-handler", "type": "json", "patch": body}
    good = cluster.kubevirt()["spec"]["customizeComponents"]
    cluster.change(customizeComponents={"patches": [bad]})
    failure = cluster.wait_says("Synchronized", "patches[0]", "DaemonSet virt-handler", "nothing")
    assert (failure["status"], failure["reason"]) == ("False", "DeploymentFailed")
    cluster.change(customizeComponents=good)
    assert "Synchronized" not in conditions(cluster.wait_deployed())
    assert cluster.pod_uids() == pods


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        (
            {"developerConfiguration": {"featureGates": ["A"], "disabledFeatureGates": ["A"]}},
            "both",
        ),
        ({"additionalGuestMemoryOverheadRatio": "0.9"}, "at least 1"),
        ({"additionalGuestMemoryOverheadRatio": "much"}, "at least 1"),
        ({"tlsConfiguration": {"ciphers": ["TLS_AES_128_GCM_SHA256"]}}, "minTLSVersion"),
        ({"tlsConfiguration": {"ciphers": ["ROT13"], "minTLSVersion": "VersionTLS12"}}, "unknown"),
        ({"seccompConfiguration": {"virtualMachineInstanceProfile": {}}}, "customProfile"),
        ({"migrations": {"maxDowntimeMs": 5}}, "MigrationStallDetection"),
        (
            {
                "virtTemplateDeployment": {"enabled": True},
                "developerConfiguration": {"disabledFeatureGates": ["Template"]},
            },
            "gate Template",
        ),
        (
            {
                "roleAggregationStrategy": "Manual",
                "developerConfiguration": {"disabledFeatureGates": ["OptOutRoleAggregation"]},
            },
            "Manual needs",
        ),
        (
            {
                "additionalGuestMemoryOverheadRatio": "1.5",
                "tlsConfiguration": {
                    "ciphers": ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"],
                    "minTLSVersion": "VersionTLS12",
                },
                "seccompConfiguration": {
                    "virtualMachineInstanceProfile": {"customProfile": {"localhostProfile": "a"}}
                },
            },
            None,
        ),
    ],
)
def test_what_the_components_would_act_on_is_refused_at_the_door(cluster, configuration, cause):
    patch = json.dumps({"spec": {"configuration": configuration}})
    result = cluster.attempt(
        "patch", "kv/kubevirt", "-n", "kubevirt", "--type=merge", "-p", patch, "--dry-run=server"
    )
    assert (cause in result.stderr) if cause else result.returncode == 0, result.stderr


def test_rights_in_one_namespace_do_not_suffice_to_create_one(cluster):
    cluster("create", "rolebinding", "owner", "--clusterrole=cluster-admin", "--user=owner")
    kubevirt = {**cluster.data.kubevirt(), "metadata": {"name": "mine", "namespace": "default"}}
    creation = ("create", "-f", "-", "--as=owner", "--dry-run=server")
    eventually(
        lambda: "in all namespaces" in cluster.refusal(*creation, stdin=json.dumps(kubevirt))
    )


def test_a_second_kubevirt_is_refused_and_takes_nothing_with_it(cluster):
    before = cluster.leftovers()
    metadata = {"name": "a", "namespace": "default"}
    cluster.apply({**cluster.data.kubevirt(), "metadata": metadata})
    refusal = cluster.wait_says("Synchronized", "kubevirt/kubevirt", **metadata)
    assert refusal["reason"] == "ExistingDeployment"
    cluster("delete", "kubevirt", "a")
    cluster.wait_deployed()
    assert cluster.leftovers() == before


def turning_templates_off_keeps_the_crd_that_has_objects(cluster):
    template = {
        "apiVersion": "template.kubevirt.io/v1alpha1",
        "kind": "VirtualMachineTemplate",
        "metadata": {"name": "mine"},
        "spec": {"virtualMachine": {}},
    }
    cluster.apply(template)
    cluster.kubelet.edit_strategy = lambda text: "\n---\n".join(
        part for part in text.split("\n---\n") if not re.search(r"^  name: .*template", part, re.M)
    )
    cluster.change(configuration={"virtTemplateDeployment": {"enabled": False}})
    kept = conditions(cluster.wait_deployed())["CRDsKept"]["message"]
    assert kept.endswith(": virtualmachinetemplates.template.kubevirt.io")
    assert cluster.get("virtualmachinetemplate", "mine")
    assert cluster.get("crd", "virtualmachinetemplaterequests.template.kubevirt.io") is None
    assert cluster.own("deployment", "virt-template-apiserver") is None


def virtual_machines_block_the_uninstall_at_the_door_and_behind_it(cluster):
    cluster.change(uninstallStrategy="BlockUninstallIfWorkloadsExist")
    cluster.wait_deployed()
    before, deletion = (
        cluster.leftovers(),
        ("delete", "kv/kubevirt", "-n", "kubevirt", "--wait=false"),
    )
    cluster.apply(virtual_machine())
    eventually(
        lambda: "while virtual machines exist" in cluster.refusal(*deletion, "--dry-run=server")
    )
    cluster("delete", "virtualmachine/vm")
    eventually(lambda: cluster(*deletion, "--dry-run=server"))

    cluster.operator.kill()  # So the marker is stale.
    cluster.apply(virtual_machine(finalizers=["example.com/hold"]))
    cluster(*deletion)
    cluster.operator = cluster.start_operator()
    cluster.wait_says("Synchronized", "nothing is removed while VirtualMachine default/vm exists")
    cluster.settle(cluster.operator)
    assert cluster.leftovers() == before
    assert not dig(cluster.get("virtualmachine", "vm"), "metadata", "deletionTimestamp")


def deletion_keeps_the_controllers_until_the_last_machine_has_gone(cluster):
    cluster(
        "label",
        "node",
        "node-0",
        "kubevirt.io/schedulable=true",
        "kubevirt.io/a=b",
        "cpu.kubevirt.io/c=d",
    )
    cluster.change(uninstallStrategy="RemoveWorkloads")
    cluster.wait_says("Available", "the objects of the CRD")
    eventually(lambda: dig(cluster.get("virtualmachine", "vm"), "metadata", "deletionTimestamp"))
    assert cluster.own("deployment", "virt-controller")
    assert cluster.get("crd", "virtualmachineinstances.kubevirt.io")
    cluster("delete", "secret", "kubevirt-virt-api-certs", "-n", "kubevirt")
    eventually(lambda: cluster.own("secret", "kubevirt-virt-api-certs"))
    cluster.patch("virtualmachine", "vm", {"metadata": {"finalizers": None}})

    cluster.wait_gone("kubevirt", "kubevirt", "kubevirt")
    assert cluster.leftovers() == set()
    labels = cluster.get("node", "node-0")["metadata"]["labels"]
    assert [label for label in labels if "kubevirt" in label] == ["cpu.kubevirt.io/c"]
    assert cluster.operator.http("/healthz")[0] == 200


def test_an_install_is_customized_and_then_removed(tmp_path, upstream_data):
    with installing(tmp_path, upstream_data) as cluster:
        patches_and_flags_are_applied_once_and_one_that_fits_nothing_is_named(cluster)
        a_patch_that_fails_is_named_and_changes_nothing(cluster)
        turning_templates_off_keeps_the_crd_that_has_objects(cluster)
        virtual_machines_block_the_uninstall_at_the_door_and_behind_it(cluster)
        deletion_keeps_the_controllers_until_the_last_machine_has_gone(cluster)
