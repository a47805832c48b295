from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually


def test_a_ttl_of_a_month_warns_a_day_ahead_and_then_ends(host, namespace):
    def status():
        return host.get("vc", "brief", namespace).get("status", {})

    host.apply(virtual_cluster("brief", namespace, ttl="720h", clusterVersionName="missing"))
    ends = eventually(lambda: status().get("expiresAt"))
    host.clock.advance(days=29)
    eventually(lambda: f"it will be deleted at {ends}" in str(status()["conditions"]))
    host.clock.advance_to(ends)
    host.wait_gone("vc", "brief", namespace)
