import pytest

from tenantry.controller.tasks import Tasks
from tenantry.manager.context import ControllerContext
from tenantry.manager.metrics import Metrics
from tenantry.manager.settings import Settings


@pytest.fixture
async def context(bare, client, tmp_path):
    tasks = Tasks()
    context = ControllerContext(
        settings=Settings(
            state_dir=tmp_path, namespace="default", http_address="127.0.0.1", helper_image="helper"
        ),
        enabled=(),
        connection=client.connection,
        tasks=tasks,
        metrics=Metrics(),
    )
    await context.discovery.refresh()
    context.informers.start()
    yield context
    await tasks.cancel()
    await context.cleanup.aclose()
    await context.client.close()
