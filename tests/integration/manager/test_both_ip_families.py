import http.client

import pytest

from tenantry.manager.settings import Settings


def status_at(address, port, path):
    line = http.client.HTTPConnection(address, port, timeout=30)
    try:
        line.request("GET", path)
        return line.getresponse().status
    except ConnectionRefusedError:
        return None
    finally:
        line.close()


@pytest.mark.parametrize(("given", "in_ipv6"), [("", 200), ("0.0.0.0", None)])
def test_http_is_served_in_both_families_unless_an_address_is_given(bare, given, in_ipv6):
    # As the chart passes it.
    flags = (f"--http-address={given}", "--controllers=clusterversion")
    port = bare.start_operator(*flags, env={"TENANTRY_HTTP_ADDRESS": ""}).port
    for path in ("/readyz", "/debug/controllers/clusterversion"):
        assert (status_at("127.0.0.1", port, path), status_at("::1", port, path)) == (200, in_ipv6)


@pytest.mark.parametrize(("service", "bound"), [("10.96.0.1", "0.0.0.0"), ("fd00:96::1", "::")])
def test_tenants_are_listened_to_in_the_family_of_the_hosts_services(monkeypatch, service, bound):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", service)
    assert Settings().http_address == bound
