import pytest

from tenantry.kube import connection, yaml
from tenantry.kube.problems import NeedsChange


def kubeconfig(cluster=None, user=None):
    document = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://a.test", **(cluster or {})}}],
        "users": [{"name": "u", "user": user or {"token": "s3cret"}}],
    }
    return yaml.dump(document).encode()


async def test_an_inline_token_is_used_and_never_shown():
    server = connection.from_inline(kubeconfig(), source="Secret x")
    assert await server.authorization() == "Bearer s3cret"
    assert "s3cret" not in repr(server)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (kubeconfig(user={"exec": {"command": "true"}}), "sets exec"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "sets auth-provider"),
        (kubeconfig(user={"tokenFile": "/a/file"}), "sets tokenFile"),
        (kubeconfig(user={"client-key": "/a/file"}), "sets client-key"),
        (kubeconfig({"certificate-authority": "/a/file"}), "sets certificate-authority"),
        (kubeconfig({"insecure-skip-tls-verify": True}), "sets insecure-skip-tls-verify"),
        (kubeconfig({"server": "http://a.test"}), "https://"),
        (kubeconfig({"certificate-authority-data": "c2NyaWJibGU="}), "broken certificate"),
        (b"words", "no usable current context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused(text, cause):
    with pytest.raises(NeedsChange, match=f"^Secret x .*{cause}"):
        connection.from_inline(text, source="Secret x")
