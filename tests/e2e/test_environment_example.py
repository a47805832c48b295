import json

import pytest

from tests.support.host import CHECKOUT
from tests.support.stacks import HOME
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")

EXAMPLE = CHECKOUT / "manifests/examples/stacks/environment"
HELD = "example.com/held"


def hold(cluster, kind, name, namespace, *finalizers):
    patch = json.dumps({"metadata": {"finalizers": finalizers}})
    cluster("patch", kind, name, "-n", namespace, "--type=merge", "-p", patch)


def is_going(obj):
    return "deletionTimestamp" in obj["metadata"]


def test_three_lines_make_a_tenant_a_database_and_an_application_which_go_in_reverse(host):
    assert len((EXAMPLE / "instance.yaml").read_text().splitlines()) == 3
    host("apply", "-f", EXAMPLE / "configuration.yaml")
    host.wait_ready("stackconfiguration", "environment", HOME)
    host("apply", "-f", EXAMPLE / "instance.yaml")
    tenant = host.tenant("review")
    status = host.wait_ready("environment", "review")["status"]

    url = status["outputs"]["url"]
    assert url == "http://web.shop.svc:8080"
    assert url in host("get", "environment", "review")
    host.wait_for_dns(tenant.root)
    page = tenant("exec", "deployment/database", "-n", "data", "--", "wget", "-qO-", url)
    assert page == "Hello from the database\n"
    password = tenant.secret("database", "data")["password"]
    assert host.secret(status["outputsSecret"]) == {"databasePassword": password}
    assert password.decode() not in json.dumps(status)

    hold(tenant, "deployment", "web", "shop", HELD)
    hold(tenant, "deployment", "database", "data", HELD)
    host("delete", "environment", "review", "--wait=false")
    host.wait_ready("environment", "review", status="False", says="Deployment shop/web to go")
    assert not is_going(tenant.get("deployment", "database", "data"))
    hold(tenant, "deployment", "web", "shop")
    eventually(lambda: is_going(tenant.get("deployment", "database", "data")))
    assert tenant.get("service", "web", "shop") is None
    assert not is_going(host.get("vc", "review"))
    hold(tenant, "deployment", "database", "data")
    host.wait_gone("environment", "review")
    assert host.get("vc", "review") is None
    assert host.get("secret", status["outputsSecret"]) is None
    host("delete", "stackconfiguration", "environment", "-n", HOME)
