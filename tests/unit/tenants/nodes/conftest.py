import asyncio
import tempfile
from pathlib import Path

import pytest

from tests.support.tunnel import Rig


@pytest.fixture
async def rig():
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda _, failure: failures.append(failure))
    # pytest's own folders are too deep for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        async with rig.stack:
            yield rig
    assert not failures
