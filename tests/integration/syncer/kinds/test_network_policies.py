"""A pod leaves the blanket allowance when a policy of its tenant selects it."""

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.syncer.tenant.isolation import NARROWED
from tests.support.syncing import until
from tests.support.workloads import pod

POLICIES = kinds.NETWORK_POLICIES


def policy(name, **spec):
    return POLICIES.new(Key("", name), spec={"podSelector": {}, **spec})


async def is_narrowed(syncing, name, *directions):
    labels = dig(await syncing.copy(kinds.PODS, name), "metadata", "labels")
    return labels and {d for d, label in NARROWED.items() if label in labels} == set(directions)


async def test_the_label_follows_policies_and_pods_and_is_not_the_tenants_to_set(syncing):
    await syncing.start()
    await syncing.create(kinds.PODS, pod("db", metadata={"labels": {"app": "db"}}))
    await syncing.create(kinds.PODS, pod("web", metadata={"labels": {NARROWED["Egress"]: "true"}}))
    await until(lambda: is_narrowed(syncing, "web"))
    # It has the name of the isolation's deny-all, which has to stay.
    selecting = {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [{}]}
    created = await syncing.create(POLICIES, policy("tenantry", **selecting))
    await until(lambda: is_narrowed(syncing, "db", "Ingress"))
    assert await is_narrowed(syncing, "web")
    assert "ingress" not in (await syncing.copy(POLICIES, "tenantry"))["spec"]

    await syncing.tenant.patch(
        kinds.PODS, syncing.key("web"), {"metadata": {"labels": {"app": "db"}}}
    )
    await until(lambda: is_narrowed(syncing, "web", "Ingress"))
    await syncing.create(kinds.PODS, pod("new", metadata={"labels": {"app": "db"}}))
    first = await until(lambda: syncing.copy(kinds.PODS, "new"))
    assert NARROWED["Ingress"] in first["metadata"]["labels"]

    await syncing.stop()
    syncing.to_host.requests.clear()
    await syncing.start()
    assert {method for method, _ in syncing.to_host.requests} == {"GET"}

    await syncing.tenant.delete_object(POLICIES, created)
    await until(lambda: is_narrowed(syncing, "db"))
    await until(lambda: len(syncing.served.copies.of(POLICIES)) == 3)


async def test_a_policy_that_has_no_room_still_closes(syncing):
    await syncing.start(admits_all=True, quota={"networkpolicies": 0})
    await syncing.create(kinds.PODS, pod("web"))
    await syncing.create(POLICIES, policy("closed", policyTypes=["Ingress", "Egress"]))
    await until(lambda: is_narrowed(syncing, "web", "Ingress", "Egress"))
    assert "quota" in (await until(lambda: syncing.warnings("closed")))[0]


async def test_a_block_that_the_isolation_closes_is_warned_of(syncing):
    await syncing.start()
    for cidr, is_warned in (("169.254.0.0/16", True), ("203.0.113.0/24", False)):
        asked = policy("out", egress=[{"to": [{"ipBlock": {"cidr": cidr}}]}])
        reply = await syncing.submit(POLICIES, asked, dryRun="All")
        assert (reply.refusal, cidr in reply.warnings) == (None, is_warned)
