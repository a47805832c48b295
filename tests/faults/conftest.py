from tests.integration.conftest import bare, bare_cluster, operator, tidy  # noqa: F401
