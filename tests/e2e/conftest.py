"""One dev node for the whole run. With TENANTRY_E2E_DIR, that folder's, which is left running."""

import os
from pathlib import Path

import pytest

from tests.support.host import NodeHost


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """With the operator's image, but no promise that the chart is installed, or is not."""
    kept = os.environ.get("TENANTRY_E2E_DIR")
    node = NodeHost(Path(kept) if kept else tmp_path_factory.mktemp("node"))
    try:
        node.up().load_image()
        yield node
    finally:
        if not kept:
            node.down()


@pytest.fixture
def host(node):
    """With the chart as `dev up` installs it, whatever the test before did to the release."""
    return node.up(operator=True)


@pytest.fixture
def no_tenant_is_left(host):
    """Two cores do not carry the tenants of several tests."""
    yield
    host("delete", "virtualclusters", "--all", "--all-namespaces")
