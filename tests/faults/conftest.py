from tests.integration.conftest import (  # noqa: F401
    bare,
    bare_cluster,
    operator,
    tidy,
    workers_bare,
)
