"""A new tenant's first pod waits for its DNS, so that starts before the tenant is Ready."""

import pytest

from tenantry.kube.objects import dig
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_it_serves_while_the_tenant_still_waits_for_its_controller_manager(host):
    no_accounts = {"controllerManager": {"controllers": "*,-nodelifecycle,-serviceaccount"}}
    host.apply(
        cluster_version("no-accounts", extraFlags=no_accounts),
        virtual_cluster("early", clusterVersionName="no-accounts"),
    )
    waiting = host.wait_ready("vc", "early", status="False", says="has not started its work")
    root = waiting["status"]["clusterNamespace"]
    eventually(lambda: dig(host.get("deployment", "dns", root), "status", "availableReplicas"))
    host.wait_ready("vc", "early", status="False", says="has not started its work")
