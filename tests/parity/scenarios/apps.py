"""Controllers that make pods: Deployments, StatefulSets, DaemonSets, Jobs and their kin."""

from tenantry.kube.conditions import is_true
from tenantry.kube.objects import dig, is_deleting, only
from tests.parity.objects import (
    app,
    conditions,
    container,
    counts,
    job,
    main_status,
    owners,
    pod,
    template,
    thing,
    workload,
)
from tests.parity.scenario import Warned, scenario
from tests.parity.side import refusal, settles, wait
from tests.support.workloads import IDLE


def release(number):
    return container(env=[{"name": "RELEASE", "value": str(number)}])


def roll_to(side, kind, name, number):
    side.patch(kind, name, {"spec": {"template": template(name, release(number))}})


def releases(side):
    """Of each pod, once all are Ready and none is ending."""
    pods = side.list("pods")
    assert all(is_true(p, "Ready") and not is_deleting(p) for p in pods), "pods come and go"
    return [p["spec"]["containers"][0]["env"][0]["value"] for p in pods]


def evict(side, name):
    return side.call(
        "POST", side.path("pod", name, "eviction"), thing("policy/v1", "Eviction", name)
    )


@scenario()
def a_deployment_becomes_available(side):
    side.create(workload("Deployment", "web", replicas=2))
    done = side.until_status("deployment", "web", availableReplicas=2)
    return {
        "counts": counts(done),
        "conditions": conditions(done),
        "owners": [owners(each) for each in (*side.list("pods"), *side.list("replicasets"))],
    }


@scenario()
def a_deployment_rolls_forward_and_back(side):
    side.create(workload("Deployment", "web", release(1)))
    settles(lambda: releases(side), ["1"])
    roll_to(side, "deployment", "web", 2)
    settles(lambda: releases(side), ["2"])
    said = side.kubectl("rollout", "undo", "deployment/web")
    settles(lambda: releases(side), ["1"])
    return {"undo": said, "history": side.kubectl("rollout", "history", "deployment/web")}


@scenario()
def a_rollout_that_cannot_start_passes_its_deadline(side):
    absent = container(image="localhost/absent:1", imagePullPolicy="Never")
    side.create(workload("Deployment", "web", absent, progressDeadlineSeconds=2))
    late = ("False", "ProgressDeadlineExceeded")
    stuck = side.until("deployment", "web", lambda d: conditions(d).get("Progressing") == late)
    [name] = side.names("pods")
    waiting = side.until("pod", name, lambda p: dig(main_status(p), "state", "waiting", "message"))
    return {"conditions": conditions(stuck), "container": main_status(waiting)["state"]}


@scenario()
def a_replica_set_adopts_a_pod_and_lets_it_go(side):
    stray = side.start(pod("web"))
    side.create(workload("ReplicaSet", "web"))
    adopted = side.until("pod", "web", owners)
    side.patch("pod", "web", {"metadata": {"labels": {"app": "other"}}})
    side.until("pod", "web", lambda p: not owners(p))
    [successor] = wait(lambda: side.names("pods", "app=web"))
    side.ready(successor)
    undisturbed = main_status(side.ready("web"))["containerID"] == main_status(stray)["containerID"]
    return {"owners": owners(adopted), "undisturbed": undisturbed}


@scenario(Warned("hostname -f"))
def a_stateful_set_starts_its_pods_in_order(side):
    side.create(workload("StatefulSet", "db", replicas=2, serviceName="db"))
    done = side.until_status("statefulset", "db", availableReplicas=2)
    first, second = side.list("pods")
    began = main_status(first)["state"]["running"]["startedAt"]
    return {
        "counts": counts(done),
        "in order": began <= second["metadata"]["creationTimestamp"],
        "host names": [side.sh(name, "hostname") for name in side.names("pods")],
        "index": second["metadata"]["labels"]["apps.kubernetes.io/pod-index"],
    }


@scenario()
def a_daemon_set_runs_on_each_node(side):
    side.create(workload("DaemonSet", "agent"))
    done = side.until_status("daemonset", "agent", numberAvailable=1)
    nodes = [each["spec"]["nodeName"] for each in side.list("pods")]
    return {"counts": counts(done), "nodes": nodes, "all": nodes == side.names("nodes")}


@scenario()
def a_daemon_set_rolls_out_a_change(side):
    side.create(workload("DaemonSet", "agent", release(1)))
    settles(lambda: releases(side), ["1"])
    roll_to(side, "daemonset", "agent", 2)
    settles(lambda: releases(side), ["2"])
    done = side.until_status("daemonset", "agent", numberAvailable=1, updatedNumberScheduled=1)
    return {"counts": counts(done), "revisions": len(side.list("controllerrevisions"))}


@scenario()
def a_daemon_set_leaves_a_node_that_it_no_longer_selects(side):
    linux = template("agent", nodeSelector={"kubernetes.io/os": "linux"})
    side.create(workload("DaemonSet", "agent", template=linux))
    side.until_status("daemonset", "agent", numberReady=1)
    windows = template("agent", nodeSelector={"kubernetes.io/os": "windows"})
    side.patch("daemonset", "agent", {"spec": {"template": windows}})
    wait(lambda: not side.list("pods"))
    return {"counts": counts(side.until_status("daemonset", "agent", numberMisscheduled=0))}


@scenario()
def an_indexed_job_runs_each_index_once(side):
    options = {"completions": 2, "parallelism": 2, "completionMode": "Indexed"}
    side.create(job("sum", "echo $JOB_COMPLETION_INDEX $(hostname)", **options))
    done = side.until_true("job", "sum", "Complete")
    return {
        "status": only(done["status"], "succeeded", "failed", "completedIndexes"),
        "conditions": conditions(done),
        "logs": [side.logs(name) for name in side.names("pods")],
    }


@scenario()
def a_job_stops_at_an_exit_code_that_its_policy_names(side):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    side.create(job("bad", "exit 42", podFailurePolicy={"rules": [rule]}))
    failed = side.until_true("job", "bad", "Failed")
    return {"conditions": conditions(failed), "counts": counts(failed)}


@scenario()
def a_job_past_its_deadline_loses_its_pod(side):
    side.create(job("long", IDLE))
    side.until_status("job", "long", ready=1)
    side.patch("job", "long", {"spec": {"activeDeadlineSeconds": 1}})
    failed = side.until_true("job", "long", "Failed")
    return {"conditions": conditions(failed), "emptied": wait(lambda: not side.list("pods"))}


@scenario(slow=True)
def a_cron_job_runs_on_the_minute(side):
    spec = {"schedule": "* * * * *", "jobTemplate": {"spec": job("tick", "echo tick")["spec"]}}
    side.create(thing("batch/v1", "CronJob", "tick", spec=spec))
    name = wait(lambda: side.names("jobs"))[0]
    done = side.until_true("job", name, "Complete")
    side.until("cronjob", "tick", lambda cron: dig(cron, "status", "lastSuccessfulTime"))
    return {"owners": owners(done), "log": side.logs(side.names("pods", f"job-name={name}")[0])}


@scenario()
def a_disruption_budget_holds_an_eviction_back(side):
    side.start(pod("web"))
    spec = {"minAvailable": 1, "selector": app("web")}
    side.create(thing("policy/v1", "PodDisruptionBudget", "web", spec=spec))
    budget = side.until_status("pdb", "web", currentHealthy=1)
    refused = refusal(evict, side, "web")
    side.patch("pdb", "web", {"spec": {"minAvailable": 0}})
    side.until_status("pdb", "web", disruptionsAllowed=1)
    evict(side, "web")
    return {"budget": counts(budget), "refused": refused, "gone": side.until_gone("pod", "web")}


@scenario()
def an_evicted_pod_says_why_it_ended(side):
    side.start(pod("web", metadata={"finalizers": ["example.com/look"]}))
    try:
        evict(side, "web")
        ended = side.ended("web")
    finally:
        side.patch("pod", "web", {"metadata": {"finalizers": None}})
    return {"why": conditions(ended).get("DisruptionTarget"), "phase": ended["status"]["phase"]}


@scenario(slow=True)
def an_autoscaler_adds_a_pod_under_load(side):
    small = {"cpu": "20m", "memory": "16Mi"}
    busy = container("while :; do :; done", resources={"requests": small, "limits": small})
    target = {"type": "Utilization", "averageUtilization": 10}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "busy"},
        "maxReplicas": 2,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    side.create(workload("Deployment", "busy", busy))
    side.until_status("deployment", "busy", readyReplicas=1)
    side.create(thing("autoscaling/v2", "HorizontalPodAutoscaler", "busy", spec=spec))
    side.until_status("deployment", "busy", readyReplicas=2)
    return {"event": side.events("busy", "SuccessfulRescale")[0]["message"]}
