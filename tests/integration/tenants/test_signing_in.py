"""Users of a real issuer sign in to a tenant. tests/e2e does it through the NetworkPolicies."""

import json

import pytest

from tests.support.care import with_token
from tests.support.issuer import issuer
from tests.support.objects import cluster_version
from tests.support.waiting import eventually

ISSUER = {"issuerURL": "https://issuer.invalid", "clientID": "kubernetes"}


@pytest.mark.long
def test_a_user_gets_a_prefixed_name_no_rights_and_only_the_tenant_of_the_token(host, tmp_path):
    with issuer(tmp_path) as real:
        host.apply(cluster_version("signed", oidc=real.settings(clientID="kubernetes:{tenant}")))
        tenant = host.create_tenant("shop", clusterVersionName="signed")
        groups = ["developers", "system:masters"]
        user = with_token(
            tenant, real.token("system:admin", "kubernetes:default.shop", groups=groups)
        )
        seen = json.loads(eventually(lambda: user("auth", "whoami", "-o", "json")))
        assert seen["status"]["userInfo"]["username"] == "oidc:system:admin"
        assert seen["status"]["userInfo"]["groups"] == [
            "oidc:developers",
            "oidc:system:masters",
            "system:authenticated",
        ]
        assert "Forbidden" in user.refusal("get", "namespaces")
        tenant(
            "create", "clusterrolebinding", "see", "--clusterrole=view", "--group=oidc:developers"
        )
        eventually(lambda: "kube-system" in user("get", "namespaces"))

        neighbour = with_token(tenant, real.token("eve", "kubernetes:default.other", groups=groups))
        assert "Unauthorized" in neighbour.refusal("get", "--raw", "/api")


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        *(
            ({"oidc": ISSUER | {field: prefix}}, "must be a word and a colon")
            for field in ("usernamePrefix", "groupsPrefix")
            for prefix in ("", "-", "sys", "system:", "system:node:")
        ),
        ({"oidc": ISSUER | {"issuerURL": "http://issuer.invalid"}}, "issuerURL"),
        ({"oidc": ISSUER | {"clientID": "{tenant}"}, "pool": {"size": 1}}, "no tenant yet"),
        ({"expose": "Ingress"}, "need each other"),
        ({"gateway": {"domain": "a.example", "name": "b", "namespace": "c"}}, "need each other"),
        ({"expose": "Ingress", "ingress": {"domain": "*.example"}}, "domain"),
    ],
)
def test_the_api_server_refuses(host, spec, says):
    manifest = json.dumps(cluster_version("refused", **spec))
    assert says in host.refusal("create", "--dry-run=server", "-f", "-", stdin=manifest)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"oidc": ISSUER | {"certificateAuthority": "LS0tLS1C"}}, "not in base64"),
        (
            {"oidc": ISSUER, "extraFlags": {"apiServer": {"--oidc-groups-prefix": ""}}},
            "cannot set oidc-groups-prefix",
        ),
    ],
)
def test_what_only_the_operator_can_see_keeps_the_version_from_being_ready(host, spec, says):
    host.apply(cluster_version("unsound", **spec))
    host.wait_ready("cv", "unsound", status="False", reason="Invalid", says=says)
