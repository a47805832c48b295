"""All tenants' signing requests share one queue and its workers."""

from unittest.mock import Mock

from tenantry.tenants.nodes.watch import NodeWatches


def test_the_workers_start_at_the_first_use_and_not_again_while_the_queue_is_empty():
    context = Mock()
    watches = NodeWatches(context)
    assert not context.run_queue.called
    assert watches._queue is watches._queue
    assert context.run_queue.call_count == 1
