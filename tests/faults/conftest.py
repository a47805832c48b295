from tests.integration.conftest import bare, bare_cluster  # noqa: F401
