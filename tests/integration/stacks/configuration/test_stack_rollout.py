from collections import Counter

import pytest

from tests.support.objects import config_map
from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

# A child that is healthy only once the test gives it an address.
BALANCER = """---
apiVersion: v1
kind: Service
metadata:
  name: {{ metadata.name }}
spec: {type: LoadBalancer, ports: [{port: 80}]}
"""
NAMES = [f"app-{n}" for n in range(6)]


def templates(text):
    page = config_map_template(text=text, own="{{ spec.own }}")
    return config_map("pages", HOME, **{"page.yaml.j2": page})


def texts(host):
    return Counter(
        c["data"]["text"] for c in host.list("configmaps", "-l", "tenantry.dev/owner-uid")
    )


def give_address(host, name):
    eventually(lambda: host.get("service", name))
    status = {"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}}
    host.patch("service", name, status, "--subresource=status")


def test_a_change_goes_batch_by_batch_halts_on_failure_and_is_reverted(bare):
    operator = bare.start_operator()
    bare.apply(templates("one"))
    stack = Stack(
        bare, "Page", source={"configMap": {"name": "pages"}}, rollout={"batch": "30%"}
    ).install()
    bare.apply(*(stack.instance(name, own="mine") for name in NAMES), stack.instance("broken"))
    for name in NAMES:
        stack.wait_for(name)

    # A batch is three. The instance that never rendered follows at once, and holds nobody up.
    bare.apply(templates("{{ absent }}"))
    stack.wait(
        status="False",
        reason="RolloutHalted",
        says="4 of 7 instances have the new revision; halted by default/app-0",
    )
    assert texts(bare) == {"one": 6}

    operator.kill()
    # As an earlier release would have left them.
    bare(
        "annotate", "secrets", "-n", HOME, "-l", "tenantry.dev/inventory", "tenantry.dev/standing-"
    )
    bare("delete", "configmap", "app-5")
    bare.patch("page", "app-4", {"spec": {"own": "edited"}})
    bare.start_operator()
    eventually(lambda: data_of(bare, "app-5") == {"text": "one", "own": "mine"})
    stack.wait_for("app-4")
    assert data_of(bare, "app-4") == {"text": "one", "own": "edited"}
    stack.wait(status="False", reason="RolloutHalted", says="4 of 7")

    bare.apply(templates("one"))
    stack.wait()
    stack.wait_for("app-0")

    # A revision that applies, but whose new child does not become healthy by itself.
    bare.apply(
        config_map("pages", HOME, **{"page.yaml.j2": config_map_template(text="two") + BALANCER})
    )
    stack.wait(
        status="False",
        reason="RollingOut",
        says="4 of 7 instances have the new revision; waiting for default/app-0",
    )
    eventually(lambda: texts(bare) == {"one": 3, "two": 4})
    for name in NAMES[:2]:
        give_address(bare, name)
    stack.wait(
        status="False", says="4 of 7 instances have the new revision; waiting for default/app-2"
    )
    assert texts(bare) == {"one": 3, "two": 4}
    for name in [*NAMES[2:], "broken"]:
        give_address(bare, name)
    stack.wait()
    assert texts(bare) == {"two": 7}
    revisions = f"tenantry.dev/revision={stack.wait()['metadata']['uid']}"
    eventually(lambda: len(bare.list("secrets", "-n", HOME, "-l", revisions)) == 1)
