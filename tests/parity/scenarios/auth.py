"""Service accounts and their tokens, RBAC, certificates and Pod Security."""

import base64
import json

from cryptography import x509

from tenantry.kube.objects import dig, only
from tenantry.pki import certificates
from tests.parity.objects import (
    ACCOUNT,
    RBAC,
    container,
    data,
    grant,
    mounting,
    pod,
    thing,
    uid,
)
from tests.parity.scenario import scenario
from tests.parity.side import refusal, settles, wait

_AUTHENTICATION = "authentication.k8s.io/v1"


def review(side, token, *audiences):
    spec = {"token": token, "audiences": audiences}
    return side.create(thing(_AUTHENTICATION, "TokenReview", None, spec=spec))["status"]


def claims(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def token_for(side, account, **spec):
    path = side.path("serviceaccount", account, "token")
    return side.call("POST", path, {"spec": spec})["status"]["token"]


def code_for(side, token, method, path):
    return side.attempt(method, path, headers={"Authorization": f"Bearer {token}"}).code


@scenario()
def a_namespace_gets_an_account_and_the_clusters_ca(side):
    authority = wait(lambda: side.get("configmap", "kube-root-ca.crt"))["data"]["ca.crt"]
    side.start(pod("web"))
    return {
        "accounts": side.names("serviceaccounts"),
        "config maps": side.names("configmaps"),
        "no secrets": not side.names("secrets"),
        "files": side.sh("web", f"ls {ACCOUNT}; cat {ACCOUNT}/namespace"),
        "mounted": side.sh("web", f"cat {ACCOUNT}/ca.crt") == authority.strip(),
    }


@scenario()
def a_pods_token_names_it_and_ends_with_it(side):
    side.create(thing("v1", "ServiceAccount", "robot"))
    running = side.start(pod("web", serviceAccountName="robot"))
    token = side.sh("web", f"cat {ACCOUNT}/token")
    user = review(side, token)["user"]
    side.delete("pod", "web")
    return {
        "user": only(user, "username", "groups"),
        "pod": user["extra"]["authentication.kubernetes.io/pod-uid"] == [uid(running)],
        "ended": wait(lambda: not review(side, token).get("authenticated")),
    }


@scenario()
def a_pod_may_do_without_a_token(side):
    script = f"ls {ACCOUNT} 2>&1; true"
    return {"says": side.output(script, automountServiceAccountToken=False)}


@scenario()
def a_projected_token_has_its_audience_and_lifetime(side):
    source = {
        "serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 900}
    }
    [token] = side.output(
        mounting("cat /data/token"), volumes=data(projected={"sources": [source]})
    )
    said = claims(token)
    return {
        "claims": only(said, "aud", "iss", "sub"),
        "lifetime": said["exp"] - said["iat"],
        "not for the API": not review(side, token).get("authenticated"),
    }


@scenario()
def a_pod_of_an_unknown_account_is_refused(side):
    return {"refused": refusal(side.create, pod("web", serviceAccountName="absent"))}


@scenario()
def a_token_secret_is_filled_and_can_be_mounted(side):
    metadata = {"annotations": {"kubernetes.io/service-account.name": "default"}}
    side.create(
        thing("v1", "Secret", "token", metadata, type="kubernetes.io/service-account-token")
    )
    filled = side.until("secret", "token", lambda found: found.get("data"))
    [token] = side.output(mounting("cat /data/token"), volumes=data(secret={"secretName": "token"}))
    return {"keys": sorted(filled["data"]), "user": review(side, token)["user"]["username"]}


@scenario()
def a_role_grants_only_what_it_names(side):
    token = token_for(side, "default")

    def codes():
        asked = [
            ("GET", side.path("pods")),
            ("GET", side.path("secrets")),
            ("DELETE", side.path("pod", "x")),
        ]
        return [code_for(side, token, *request) for request in asked]

    before = codes()
    side.create(*grant(side.namespace, "default", ["list"], ["pods"]))
    granted = settles(codes, [200, 403, 403])
    side.delete("rolebinding", "default")
    return {"before": before, "granted": granted, "withdrawn": settles(codes, before)}


@scenario()
def reading_logs_needs_a_right_of_its_own(side):
    side.start(pod("web"))
    token = token_for(side, "default")
    log = side.path("pod", "web", "log")
    before = code_for(side, token, "GET", log)
    side.create(*grant(side.namespace, "default", ["get"], ["pods/log"]))
    return {"before": before, "after": settles(lambda: code_for(side, token, "GET", log), 200)}


@scenario()
def the_usual_roles_mean_what_they_do_anywhere(side):
    for role in ("view", "edit", "admin"):
        subjects = [{"kind": "User", "name": role}]
        reference = {"kind": "ClusterRole", "name": role}
        side.create(thing(RBAC, "RoleBinding", role, subjects=subjects, roleRef=reference))

    def may(user, verb, group, resource):
        about = {"namespace": side.namespace, "verb": verb, "group": group, "resource": resource}
        spec = {"user": user, "resourceAttributes": about}
        asked = thing("authorization.k8s.io/v1", "SubjectAccessReview", None, spec=spec)
        return side.create(asked)["status"]["allowed"]

    deeds = [
        ("list", "", "pods"),
        ("get", "", "secrets"),
        ("create", "apps", "deployments"),
        ("create", "rbac.authorization.k8s.io", "roles"),
        ("list", "metrics.k8s.io", "pods"),
    ]
    wait(lambda: may("admin", *deeds[0]))
    return {
        role: [deed for deed in deeds if may(role, *deed)] for role in ("view", "edit", "admin")
    }


@scenario()
def an_administrator_may_act_as_somebody_else(side):
    path = side.path("selfsubjectreviews")
    who = side.call("POST", path, {}, {"Impersonate-User": "ann", "Impersonate-Group": "team"})
    refused = refusal(side.call, "GET", side.path("pods"), None, {"Impersonate-User": "ann"})
    return {
        "who": who["status"],
        "refused": refused,
        "bad token": code_for(side, "x", "GET", "/api"),
    }


@scenario()
def an_approved_request_gets_a_certificate(side):
    request, _ = certificates.signing_request("ann", ("team",))
    spec = {
        "request": base64.b64encode(request).decode(),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth"],
    }
    side.create(
        thing("certificates.k8s.io/v1", "CertificateSigningRequest", side.namespace, spec=spec)
    )
    approval = {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}
    side.patch("csr", side.namespace, approval, "approval")
    signed = side.until("csr", side.namespace, lambda found: dig(found, "status", "certificate"))
    issued = x509.load_pem_x509_certificate(base64.b64decode(signed["status"]["certificate"]))
    pem = wait(lambda: side.get("configmap", "kube-root-ca.crt"))["data"]["ca.crt"].encode()
    trusted = certificates.is_signed_by(issued, x509.load_pem_x509_certificate(pem))
    return {"subject": issued.subject.rfc4514_string(), "by the cluster's CA": trusted}


@scenario()
def tokens_can_be_verified_from_outside(side):
    discovery = side.call("GET", "/.well-known/openid-configuration")
    token = token_for(side, "default")
    header = json.loads(base64.urlsafe_b64decode(token.split(".")[0] + "=="))
    return {
        "issuer": discovery["issuer"] == claims(token)["iss"],
        "algorithms": discovery["id_token_signing_alg_values_supported"],
        "key": header["kid"] in [key["kid"] for key in side.call("GET", "/openid/v1/jwks")["keys"]],
    }


@scenario()
def a_restricted_namespace_takes_only_confined_pods(side):
    strict = side.neighbour(**{"pod-security.kubernetes.io/enforce": "restricted"})
    context = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {
        "refused": refusal(strict.create, pod("web")),
        "confined": strict.output(container("id -u", securityContext=context)),
    }
