from tests.integration.conftest import bare, bare_cluster, operator  # noqa: F401
