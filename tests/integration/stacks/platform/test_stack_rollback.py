import pytest

from tests.support.objects import crd
from tests.support.platform import chart_files, history, set_status
from tests.support.stacks import Stack, config_map_template, data_of, finish_job
from tests.support.waiting import eventually

EXTRA = """
{{ if .Values.slow }}
---
{apiVersion: example.com/v1, kind: Engine, metadata: {name: slow}}
{{ end }}
{{ if .Values.checked }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: check, annotations: {helm.sh/hook: post-upgrade}}
spec:
  backoffLimit: 0
  template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}
{{ end }}"""
DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ spec.replicas }}
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: none}]}}"""
RULE = {"kind": "Engine.example.com", "condition": "Running"}


@pytest.fixture
def stack(host, unique):
    host.apply(crd("Engine"))
    entry = {"rollback": {"after": "1h"}, "health": [RULE]}
    files = chart_files(extra=EXTRA)
    return Stack(
        host, unique("Safe"), files, engine="helm", crd=entry, trustInstances=True
    ).install()


def test_an_upgrade_that_is_not_healthy_in_time_is_undone_until_it_is_retried(
    host, stack, namespace
):
    stack.create("a", namespace)
    healthy = data_of(host, "a", namespace)
    stack.put("a", namespace, slow=True)
    stack.fails("a", "Progressing", "is not Running yet", namespace)
    assert data_of(host, "a", namespace)["revision"] == "2"

    host.clock.advance(hours=1)
    stack.fails("a", "RolledBack", "is not Running yet after 1h", namespace)
    assert (data_of(host, "a", namespace), host.get("engine", "slow", namespace)) == (healthy, None)
    assert history(host, "a", namespace) == [(1, "superseded"), (2, "failed"), (3, "deployed")]
    host("label", stack.kind, "a", "-n", namespace, "team=a")
    host.api.delete("configmap", "a", namespace)
    assert eventually(lambda: data_of(host, "a", namespace)) == healthy

    host("annotate", stack.kind, "a", "-n", namespace, "tenantry.dev/retry=1")
    running = [{"type": "Running", "status": "True"}]
    set_status(host, "engine", "slow", namespace, conditions=running)
    stack.wait_for("a", namespace)
    assert history(host, "a", namespace)[2:] == [(3, "superseded"), (4, "deployed")]

    # What breaks later is no failed upgrade.
    set_status(host, "engine", "slow", namespace, conditions=[])
    host.clock.advance(hours=2)
    stack.fails("a", "Progressing", namespace=namespace)
    assert data_of(host, "a", namespace)["revision"] == "4"


def test_a_failed_hook_rolls_back_at_once_and_a_revert_draws_nothing(host, stack, namespace):
    stack.create("a", namespace)
    healthy = data_of(host, "a", namespace)
    stack.put("a", namespace, checked=True)
    finish_job(host, "check", "Failed", namespace)
    stack.fails("a", "RolledBack", "the post-upgrade hook Job", namespace)
    assert data_of(host, "a", namespace) == healthy

    stack.create("a", namespace)
    assert data_of(host, "a", namespace) == healthy
    assert history(host, "a", namespace) == [(1, "superseded"), (2, "failed"), (3, "deployed")]
    stack.create("a", namespace, other=1)
    assert data_of(host, "a", namespace)["revision"] == "4"


def test_the_message_keeps_why_the_pods_that_are_gone_did_not_start(host, unique, namespace):
    files = {"a.yaml": DEPLOYMENT}
    stack = Stack(host, unique("Safe"), files, crd={"rollback": {"after": "1h"}}).install()
    stack.create("a", namespace, replicas=0)
    stack.put("a", namespace, replicas=1)
    [pod] = eventually(lambda: host.list("pods", "-n", namespace))
    waiting = {"name": "c", "image": "none", "state": {"waiting": {"reason": "ErrImagePull"}}}
    name, status = pod["metadata"]["name"], {"status": {"containerStatuses": [waiting]}}
    host.patch("pod", name, status, "-n", namespace, "--subresource=status")
    stack.fails("a", "Progressing", namespace=namespace)
    host.clock.advance(hours=1)
    stack.fails("a", "RolledBack", f"(pod {namespace}/{name}: ImageUnavailable)", namespace)


def test_a_first_install_has_nothing_to_go_back_to(host, stack, namespace):
    stack.put("a", namespace, slow=True)
    stack.fails("a", "Progressing", namespace=namespace)
    host.clock.advance(hours=2)
    host.api.delete("configmap", "a", namespace)
    eventually(lambda: data_of(host, "a", namespace))
    stack.fails("a", "Progressing", namespace=namespace)


def test_templates_of_any_engine_roll_back(host, unique, namespace):
    service = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n"
    service += "spec: {ports: [{port: {{ spec.port }}}]}"
    files = {"a.yaml": config_map_template(port='"{{ spec.port }}"'), "b.yaml": service}
    stack = Stack(host, unique("Safe"), files, crd={"rollback": {}}).install()
    stack.create("a", namespace, port=80)
    stack.put("a", namespace, port=-1)
    stack.fails("a", "RolledBack", f"Service {namespace}/a", namespace)
    assert data_of(host, "a", namespace) == {"port": "80"}
    stack.create("a", namespace, port=81)
    assert data_of(host, "a", namespace) == {"port": "81"}
