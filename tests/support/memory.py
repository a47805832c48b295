"""What Python allocates in a block, which unlike resident memory is the same in every run."""

import gc
import tracemalloc
from contextlib import contextmanager
from json import decoder
from types import SimpleNamespace

MIB = 2**20


@contextmanager
def allocations():
    """Afterwards it has `peak`, `kept` for what is still in use, and `parsed` for its JSON."""
    found = SimpleNamespace()
    tracemalloc.start()
    try:
        yield found
        gc.collect()
        found.kept, found.peak = tracemalloc.get_traced_memory()
        by_file = tracemalloc.take_snapshot().statistics("filename")
        found.parsed = sum(s.size for s in by_file if s.traceback[0].filename == decoder.__file__)
    finally:
        tracemalloc.stop()
