"""Upstream's sample, and a tenant as upstream's manager leaves it. Written without our own code."""

import base64
import copy
import hashlib
import ipaddress
import json
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.support.kubectl import Kubectl
from tests.support.objects import virtual_cluster

PEM = serialization.Encoding.PEM
BUNDLES = ("etcd", "apiServer", "controllerManager")


def sample(upstream_data):
    return yaml.safe_load(
        (upstream_data / "virtualcluster/clusterversion_v1_nodeport.yaml").read_text()
    )


def container(version, bundle):
    return version["spec"][bundle]["statefulset"]["spec"]["template"]["spec"]["containers"][0]


def sample_for_1_34(upstream_data):
    """With the flags and probes that 1.34 no longer has, and with the dev node's images."""
    version = sample(upstream_data)
    images = ("etcd:3.6.5-0", "kube-apiserver:v1.34.3", "kube-controller-manager:v1.34.3")
    renamed = {
        "--runtime-config=api/all": None,
        "--apiserver-count=1": None,
        "--experimental-cluster-signing-duration=87600h": "--cluster-signing-duration=87600h",
    }
    for bundle, image in zip(BUNDLES, images, strict=True):
        program = container(version, bundle)
        program.update(image=f"localhost/{image}", imagePullPolicy="Never")
        program["args"] = list(filter(None, (renamed.get(flag, flag) for flag in program["args"])))
    for probe in ("livenessProbe", "readinessProbe"):
        container(version, "controllerManager")[probe]["httpGet"].update(port=10257, scheme="HTTPS")
    return version


def new_key():
    return rsa.generate_private_key(65537, 2048)


def key_pem(key):
    pkcs1 = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(PEM, pkcs1, serialization.NoEncryption())


def b64(content):
    return base64.b64encode(content).decode()


class Authority:
    def __init__(self):
        self.key = new_key()
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kubernetes")])
        self.pem = self.sign(self.name, self.key, x509.BasicConstraints(True, None))

    def sign(self, name, key, *extensions):
        now = datetime.now(UTC)
        days = 3650 if key is self.key else 365
        draft = x509.CertificateBuilder(
            self.name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(minutes=1),
            now + timedelta(days=days),
        )
        if key is self.key:
            usage = x509.KeyUsage(True, False, True, False, False, True, False, False, False)
            extensions = (*extensions, usage, x509.SubjectKeyIdentifier(b"not the usual hash"))
        for extension in extensions:
            draft = draft.add_extension(extension, critical=False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def leaf(self, common_name, *hosts, group=None):
        key = new_key()
        parts = [(NameOID.COMMON_NAME, common_name), (NameOID.ORGANIZATION_NAME, group)]
        name = x509.Name([x509.NameAttribute(oid, text) for oid, text in parts if text])
        both = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        names = [
            x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h)
            for h in hosts
        ]
        extensions = [
            x509.ExtendedKeyUsage(both),
            *([x509.SubjectAlternativeName(names)] if names else []),
        ]
        return {"tls.crt": self.sign(name, key, *extensions), "tls.key": key_pem(key)}

    def kubeconfig(self, leaf, server, **cluster):
        cluster |= {"server": server, "certificate-authority-data": b64(self.pem)}
        user = {
            "client-certificate-data": b64(leaf["tls.crt"]),
            "client-key-data": b64(leaf["tls.key"]),
        }
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "c", "cluster": cluster}],
                "users": [{"name": "u", "user": user}],
                "contexts": [{"name": "default", "context": {"cluster": "c", "user": "u"}}],
                "current-context": "default",
            }
        ).encode()


def upstream_status(root):
    reason = {"reason": "TenantControlPlaneRunning", "message": "tenant control plane is running"}
    untyped = {"status": "True", "lastTransitionTime": "2022-01-01T00:00:00Z", **reason}
    return {"phase": "Running", "clusterNamespace": root, "conditions": [untyped], **reason}


class UpstreamTenant(Kubectl):
    """Needs upstream's CRDs. It is a kubectl with the kubeconfig that its users already have."""

    def __init__(self, host, version, name):
        tenant = virtual_cluster(name, clusterVersionName=version["metadata"]["name"])
        tenant["metadata"]["finalizers"] = ["virtualcluster.finalizer.native"]
        host.apply(version, tenant)
        uid = host.get("vc", name)["metadata"]["uid"]
        self.root = f"default-{hashlib.sha256(uid.encode()).hexdigest()[:6]}-{name}"
        self.authority = Authority()
        notes = {"vcname": name, "vcnamespace": "default", "vcuid": uid, "vcrootns": "true"}
        host("create", "namespace", self.root)
        host(
            "annotate",
            "namespace",
            self.root,
            *(f"tenancy.x-k8s.io/{k}={v}" for k, v in notes.items()),
        )

        admin = self.authority.leaf("admin", group="system:masters")
        objects = [*self._secrets(name, admin), *self._bundles(copy.deepcopy(version["spec"]))]
        flags = (
            "--server-side",
            "--field-manager=virtualcluster/provisioner/native",
            "-n",
            self.root,
        )
        host("apply", *flags, "-f", "-", stdin="\n".join(map(json.dumps, objects)))
        host.patch("vc", name, {"status": upstream_status(self.root)})

        address = host.get("service", "apiserver-svc", self.root)["spec"]["clusterIP"]
        super().__init__(host.folder.path / f"upstream-{uid}.kubeconfig", host.launcher)
        server = f"https://{address}:6443"
        self.kubeconfig.write_bytes(
            self.authority.kubeconfig(admin, server, **{"tls-server-name": name})
        )

    def _secrets(self, name, admin):
        ca, tokens, service = self.authority, new_key(), f"apiserver-svc.{self.root}"
        public = tokens.public_key().public_bytes(
            PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        manager = ca.leaf("system:kube-controller-manager")
        contents = {
            "root-ca": {"tls.crt": ca.pem, "tls.key": key_pem(ca.key)},
            "apiserver-ca": ca.leaf(self.root, "kubernetes", service, name),
            "etcd-ca": ca.leaf("kube-etcd", "etcd-0.etcd", "etcd", "127.0.0.1"),
            "front-proxy-ca": ca.leaf("front-proxy-client"),
            "serviceaccount-rsa": {"tls.crt": public, "tls.key": key_pem(tokens)},
            "admin-kubeconfig": {
                "admin-kubeconfig": ca.kubeconfig(admin, f"https://[{service}]:6443")
            },
            "controller-manager-kubeconfig": {
                "controller-manager-kubeconfig": ca.kubeconfig(manager, f"https://{service}:6443")
            },
        }
        for secret, data in contents.items():
            yield {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": secret},
                "type": "kubernetes.io/tls" if "tls.crt" in data else "Opaque",
                "data": {key: b64(value) for key, value in data.items()},
            }

    def _bundles(self, spec):
        container({"spec": spec}, "etcd")["args"] += [
            "--initial-cluster",
            "etcd-0=https://etcd-0.etcd:2380",
        ]
        for bundle in map(spec.get, BUNDLES):
            bundle["statefulset"]["spec"]["template"]["metadata"]["labels"][
                "tenancy.x-k8s.io/cluster"
            ] = self.root
            yield from filter(None, (bundle["statefulset"], bundle.get("service")))
