"""The dev node with the operator. The fixture `node` is in the folder above."""

import pytest


@pytest.fixture
def host(node):
    """With the chart as `dev up` installs it, whatever the test before did to the release."""
    return node.up(operator=True)


@pytest.fixture
def no_tenant_is_left(host):
    """Two cores do not carry the tenants of several tests."""
    yield
    host("delete", "virtualclusters", "--all", "--all-namespaces")
