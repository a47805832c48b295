import json

import pytest

from tenantry.tenants.sleep.sleep import user_activity
from tests.support.care import cli, client_with
from tests.support.leftovers import SHARED
from tests.support.objects import namespace_named
from tests.support.waiting import eventually

PLAIN = ("plain", "-n", SHARED)


def let_in(host, tenant, user, *flags, where=PLAIN):
    text = cli(host, "kubeconfig", *where, f"--user={user}", *flags)
    return client_with(tenant, f"{user}-{len(flags)}", text)


def identity_of(client):
    review = json.loads(client("auth", "whoami", "-o", "json"))["status"]["userInfo"]
    return review["username"], sorted(review["groups"])


def may_get(client, path, *flags):
    result = client.attempt("get", "--raw", path, *flags)
    assert result.returncode == 0 or "Forbidden" in result.stderr, result.stderr
    return result.returncode == 0


def without_as(tenant, client):
    config = json.loads(client("config", "view", "--raw", "-o", "json"))
    user = config["users"][0]["user"]
    config["users"][0]["user"] = {k: v for k, v in user.items() if k.startswith("client-")}
    return client_with(tenant, "bare", json.dumps(config))


def test_a_revoked_user_keeps_nothing_and_the_others_keep_all(host, shared_tenant, unique):
    tenant, paths = shared_tenant, ["/api"]
    ann, bob, team = unique("ann"), unique("bob"), unique("team")
    for subject in (f"--user={ann}", f"--group={team}", "--group=system:authenticated"):
        tenant.apply(namespace_named(space := unique("granted-")))
        tenant("create", "rolebinding", "view", "-n", space, "--clusterrole=view", subject)
        paths.append(f"/api/v1/namespaces/{space}/configmaps")
    first, second = let_in(host, tenant, ann, f"--group={team}"), let_in(host, tenant, ann)
    colleague = let_in(host, tenant, bob, f"--group={team}")
    assert identity_of(first) == (ann, ["system:authenticated", team])
    assert all(may_get(first, path) for path in paths)
    # A kubeconfig is good for its own user and groups, and no others.
    assert not may_get(second, "/api", f"--as={bob}")
    assert not may_get(second, "/api", f"--as={ann}", f"--as-group={team}")
    assert not may_get(first, "/api", f"--as={ann}", "--as-group=system:masters")

    assert cli(host, "revoke", *PLAIN, f"--user={ann}").startswith("Revoked 2 kubeconfigs")
    again = let_in(host, tenant, ann, f"--group={team}", "--ttl=1h")
    for revoked in (first, without_as(tenant, first)):
        assert not any(may_get(revoked, path) for path in paths)
    assert not may_get(second, "/api")
    assert may_get(colleague, paths[2]) and may_get(again, paths[1])


def test_a_users_requests_count_as_use_of_the_tenant(host, shared_tenant, unique):
    user = unique("cleo")
    identity_of(let_in(host, shared_tenant, user))

    def events():
        logs = b"".join(file.read_bytes() for file in shared_tenant.folder.rglob("audit*.log"))
        return [line for line in logs.splitlines() if f'"username":"{user}"'.encode() in line]

    assert all(map(user_activity, eventually(events)))


def test_what_cannot_be_revoked_is_said_so(host, shared_tenant, unique):
    user = unique("dan")
    unknown = host.cli("cluster", "revoke", *PLAIN, f"--user={user}")
    assert unknown.returncode == 1 and "knows of no kubeconfig" in unknown.stderr

    own = without_as(shared_tenant, let_in(host, shared_tenant, user, "--irrevocable", "--group=a"))
    assert identity_of(own) == (user, ["a", "system:authenticated"])
    usual = let_in(host, shared_tenant, user)
    refused = host.cli("cluster", "revoke", *PLAIN, f"--user={user}")
    assert refused.returncode == 1 and "can still get in until" in refused.stderr
    assert not may_get(usual, "/api")


@pytest.mark.parametrize("name", [" ann", "a\nb", "system:anonymous", ""])
def test_a_name_that_would_not_arrive_as_it_is_is_refused(host, name):
    refused = host.cli("cluster", "kubeconfig", "any", f"--user={name}")
    assert (refused.returncode, refused.stdout) == (1, "") and " must have " in refused.stderr


@pytest.mark.long
def test_a_restore_in_place_gives_no_access_back(host, namespace):
    tenant, shop = host.create_tenant("shop", namespace), ("shop", "-n", namespace)
    ann, bob = (let_in(host, tenant, user, where=shop) for user in ("ann", "bob"))
    cli(host, "snapshot", *shop, "--name=before")
    cli(host, "revoke", *shop, "--user=ann")
    cli(host, "restore", *shop, "--from=before", "--in-place")
    assert may_get(bob, "/api") and not may_get(ann, "/api")

    # Records go once their certificates have long expired.
    host.clock.advance(days=2)
    assert host.cli("cluster", "revoke", *shop, "--user=bob").returncode == 1
    assert not tenant.list("clusterroles", "-l", "tenantry.dev/grant")
