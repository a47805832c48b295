import pytest

from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

GOOD = {"a.yaml.j2": config_map_template(own="{{ spec.own }}")}
BAD = {"a.yaml.j2": config_map_template(own="{{ spec.own }}", more="{{ spec.more }}")}
BALANCER = """
apiVersion: v1
kind: Service
metadata: {name: {{ metadata.name }}}
spec: {type: LoadBalancer, ports: [{port: 80}]}
"""


def test_a_change_that_breaks_instances_names_them_until_they_recover(host):
    stack = Stack(host, "Breaking", GOOD).install()
    for name in ("break-a", "break-b"):
        stack.create(name, own="mine")
    stack.create("break-c", own="mine", more="too")
    stack.put("break-before")
    stack.fails("break-before", "RenderFailed")

    says = "has broken 2 of 4 instances: default/break-a, default/break-b; default/break-a: a.yaml"
    stack.apply(BAD).wait(status="False", reason="InstancesBroken", says=says)
    stack.install(GOOD)
    assert stack.wait_for("break-a")

    stack.apply(BAD).wait(status="False", says="broken 2 of 4")
    stack.put("break-c", own="mine")
    stack.fails("break-c", "RenderFailed")
    stack.create("break-a", own="mine", more="too")
    stack.wait(status="False", says="broken 1 of 4 instances: default/break-b: ")
    stack.delete("break-b")
    stack.wait()


def test_it_is_not_ready_while_a_child_that_was_healthy_is_not(host, namespace):
    stack = Stack(host, "Unavailable", GOOD).install()
    stack.create("slow", namespace, own="mine")
    stack.apply({**GOOD, "b.yaml.j2": BALANCER})
    stack.wait(status="False", reason="RollingOut", says=f"waiting for {namespace}/slow: Service")
    status = {"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}}
    host.patch("service", "slow", status, "--subresource=status", "-n", namespace)
    stack.wait()


def test_records_without_an_instance_or_beyond_reading_hold_no_rollout_up(host, namespace):
    stack = Stack(host, "Unhindered", GOOD, rollout={"batch": 1}).install()
    _, damaged, _ = (stack.create(name, namespace, own="mine") for name in "abc")
    # What is left of an instance that went without its last pass.
    record = host.get("secret", name := f"inventory-{damaged['metadata']['uid']}", HOME)
    metadata = {"name": "inventory-gone", "namespace": HOME}
    metadata |= {"labels": {"tenantry.dev/inventory": "gone"}}
    metadata["annotations"] = record["metadata"]["annotations"] | {
        "tenantry.dev/owner": f"Unhindered.example.com/{namespace}/a-gone"
    }
    host.api.create({**record, "metadata": metadata})
    host.patch("secret", name, {"data": {"inventory.json.gz": "AAAA"}}, "-n", HOME)

    stack.install({"a.yaml.j2": config_map_template(own="new")})
    assert [data_of(host, n, namespace)["own"] for n in "abc"] == ["new", "mine", "new"]
    host.patch("secret", name, {"data": record["data"]}, "-n", HOME)
    stack.create("b", namespace, own="again")
    eventually(lambda: data_of(host, "b", namespace) == {"own": "new"})
    host("delete", "secret", "inventory-gone", "-n", HOME)


def test_a_rollback_counts_as_broken(host):
    stack = Stack(host, "Undone", GOOD, crd={"rollback": {"after": "1s"}}).install()
    stack.create("undone", own="mine")
    stack.apply({**GOOD, "b.yaml.j2": BALANCER})
    stack.wait(status="False", reason="InstancesBroken", says="undone: the upgrade was undone")
    stack.install(GOOD)


def test_so_does_what_a_new_default_or_a_lost_right_breaks(host, namespace):
    place = {"type": "string"}
    template = config_map_template(a="b").replace(
        "\ndata:", f"\n  namespace: {{{{ spec.place | default('{namespace}') }}}}\ndata:"
    )
    schema = {"type": "object", "properties": {"place": place}}
    stack = Stack(host, "Far", {"a.yaml.j2": template}, crd={"schema": schema})
    stack.spec["allowClusterScope"] = True
    stack.install().create("far")

    stack.spec["allowClusterScope"] = False
    stack.apply().wait(status="False", reason="InstancesBroken", says="needs allowClusterScope")
    stack.spec["allowClusterScope"] = True
    stack.install()
    place["default"] = "nowhere"
    stack.apply().wait(status="False", reason="InstancesBroken", says="default/far")


@pytest.mark.long
def test_a_restart_forgets_nothing_and_finds_what_it_missed(bare):
    operator = bare.start_operator()
    stack = Stack(bare, "Restarted", GOOD).install()
    stack.create("restarted", own="mine")
    operator.kill()
    stack.apply(BAD)
    operator = bare.start_operator()
    before = stack.wait(status="False", reason="InstancesBroken")

    operator.kill()
    operator = bare.start_operator()
    stack.create("witness", own="mine", more="too")
    after = stack.wait(status="False", reason="InstancesBroken", says="1 of 2")
    times = [found["status"]["conditions"][0]["lastTransitionTime"] for found in (before, after)]
    assert times[0] == times[1]
    stack.install(GOOD)
    eventually(lambda: data_of(bare, "witness") == {"own": "mine"})

    operator.kill()
    stack.spec["serviceAccountName"] = "absent"
    stack.apply()
    bare("delete", "configmap", "witness")
    bare.start_operator()
    stack.wait(status="False", reason="InstancesBroken", says="default/witness")
