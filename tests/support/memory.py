"""What Python allocates in a block, which unlike resident memory is the same in every run."""

import gc
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

MIB = 2**20


@contextmanager
def allocations():
    """Afterwards it has `peak`, and `kept` for what is still in use."""
    found = SimpleNamespace()
    tracemalloc.start()
    try:
        yield found
        gc.collect()
        found.kept, found.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
