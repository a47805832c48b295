"""Our own write brings no pass, and anybody else's does, in whatever order they are heard of."""

from contextlib import suppress

import pytest

from tenantry.kube.kinds import PODS
from tenantry.kube.objects import Key
from tenantry.kube.problems import Transient
from tenantry.syncer.tenant.echoes import Echoes

KEY = Key("shop", "web")


@pytest.mark.parametrize(
    ("during", "reply", "after", "has_pass"),
    [
        (["2"], {}, [], False),
        ([], {}, ["2"], False),
        (["2", "3"], {}, [], True),
        (["2"], {}, ["3"], True),
        ([], {}, ["2", "3"], True),
        ([], {}, ["3"], True),
        ([None], {}, [], True),
        ([], {}, [None], True),
        ([], {"labels": {"by": "a-webhook"}}, ["2"], True),
        (["2"], None, [], True),
        ([], None, ["2"], True),
    ],
)
async def test_only_the_very_version_that_we_wrote_is_no_news(during, reply, after, has_pass):
    passes = []
    echoes = Echoes(lambda *item: passes.append(item))

    async def write():
        for version in during:
            echoes.changed(PODS, KEY, version)
        if reply is None:
            raise Transient("Unreachable", "the reply was lost")
        return PODS.new(KEY, metadata={"resourceVersion": "2", **reply})

    with suppress(Transient):
        await echoes.own(PODS, PODS.new(KEY, metadata={"resourceVersion": "1"}), write())
    for version in after:
        echoes.changed(PODS, KEY, version)
    assert bool(passes) == has_pass
