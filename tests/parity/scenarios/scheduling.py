"""Where pods go, and how much a namespace may have."""

import itertools

from tenantry.kube.objects import dig
from tests.parity.objects import (
    RESOURCES,
    app,
    claim,
    conditions,
    container,
    main_status,
    pod,
    service,
    thing,
    workload,
)
from tests.parity.scenario import Refused, Shown, Warned, scenario
from tests.parity.side import refusal, settles, wait

_HOST_NAME = "kubernetes.io/hostname"


def unschedulable(side, name):
    stuck = ("False", "Unschedulable")
    found = side.until("pod", name, lambda p: conditions(p).get("PodScheduled") == stuck)
    return found["status"]["conditions"][0]["message"].partition(".")[0]


def until_the_scheduler_knows(side, word):
    """It hears of Nodes and of pods in no fixed order, so ask it with pods that fit nowhere."""
    names = (f"probe-{number}" for number in itertools.count())

    def says_so():
        side.create(pod(name := next(names), nodeSelector={"example.com/none": "none"}))
        return word in unschedulable(side, name)

    wait(says_so)


def the_node(side):
    [name] = side.names("nodes")
    return name


def placed(side, wanted):
    return {"node": side.start(wanted)["spec"]["nodeName"]}


def quota(side, hard, **spec):
    side.create(thing("v1", "ResourceQuota", "own", spec={"hard": hard, **spec}))
    side.until(
        "quota", "own", lambda found: dig(found, "status", "used", default={}).keys() == hard.keys()
    )


def used(side):
    return side.get("quota", "own")["status"]["used"]


def limit_range(side, **limits):
    side.create(
        thing("v1", "LimitRange", "own", spec={"limits": [{"type": "Container", **limits}]})
    )


@scenario()
def a_pod_goes_to_the_node_that_it_selects(side):
    return placed(side, pod("web", nodeSelector={_HOST_NAME: the_node(side)}))


@scenario()
def a_pod_that_selects_no_node_says_so(side):
    side.create(pod("web", nodeSelector={"example.com/disk": "none"}))
    return {
        "why": unschedulable(side, "web"),
        "event": side.events("web", "FailedScheduling")[0]["type"],
    }


@scenario()
def a_pod_that_is_too_large_for_any_node_says_so(side):
    # Of something that a tenant's quota does not count, or that would be reached first.
    large = {"ephemeral-storage": "1Pi"}
    side.create(
        pod("web", container(resources={kind: RESOURCES[kind] | large for kind in RESOURCES}))
    )
    return {"why": unschedulable(side, "web")}


@scenario()
def a_pod_names_its_node(side):
    return placed(side, pod("web", nodeName=the_node(side)))


@scenario(Refused("nodeName"))
def a_pod_names_a_node_that_is_not_there(side):
    return {"status": side.create(pod("web", nodeName="absent"))["status"]["phase"]}


@scenario()
def pods_attract_and_repel_each_other(side):
    def near(kind):
        term = {"labelSelector": app("first"), "topologyKey": _HOST_NAME}
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    side.start(pod("first"))
    side.create(pod("foe", affinity=near("podAntiAffinity")))
    return {
        "foe": unschedulable(side, "foe"),
        **placed(side, pod("friend", affinity=near("podAffinity"))),
    }


@scenario()
def pods_are_spread_over_more_nodes_than_there_are(side):
    rule = {
        "maxSkew": 1,
        "minDomains": 2,
        "topologyKey": _HOST_NAME,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": app("web"),
    }
    spread = {"metadata": {"labels": {"app": "web"}}, "topologySpreadConstraints": [rule]}
    side.start(pod("first", **spread))
    side.create(pod("second", **spread))
    return {"why": unschedulable(side, "second")}


@scenario()
def a_scheduling_gate_holds_a_pod_until_it_is_lifted(side):
    held = side.create(pod("web", schedulingGates=[{"name": "example.com/wait"}]))
    side.start(pod("later"))
    unplaced = "nodeName" not in side.get("pod", "web")["spec"]
    side.patch("pod", "web", {"spec": {"schedulingGates": None}})
    return {"held": conditions(held), "unplaced": unplaced, "then": conditions(side.ready("web"))}


@scenario(Warned("tolerations"))
def a_pod_tolerates_a_taint(side):
    return placed(side, pod("web", tolerations=[{"key": "example.com/gpu", "operator": "Exists"}]))


@scenario(Warned("priorityClassName"))
def a_pod_has_a_priority(side):
    fields = {"value": 7, "preemptionPolicy": "Never"}
    side.create(thing("scheduling.k8s.io/v1", "PriorityClass", side.namespace, **fields))
    wanted = pod("web", priorityClassName=side.namespace)
    wait(lambda: side.attempt("POST", side.path("pod"), wanted, dryRun="All").code != 403)
    return {"priority": side.start(wanted)["spec"]["priority"]}


@scenario(Warned("schedulerName", about=("left to it",)))
def a_pod_names_another_scheduler(side):
    made = side.create(pod("web", schedulerName="own"))
    side.start(pod("later"))
    unplaced = "nodeName" not in side.get("pod", "web")["spec"]
    return {"scheduler": made["spec"]["schedulerName"], "left to it": unplaced}


@scenario(Refused("cordon"), alone=True)
def a_cordoned_node_takes_no_pod(side):
    side.patch("node", node := the_node(side), {"spec": {"unschedulable": True}})
    try:
        side.until("node", node, lambda found: found["spec"].get("taints"))
        until_the_scheduler_knows(side, "unschedulable")
        side.create(pod("web"))
        return {"why": unschedulable(side, "web")}
    finally:
        side.patch("node", node, {"spec": {"unschedulable": None}})
        side.until("node", node, lambda found: not found["spec"].get("taints"))


@scenario(Refused("taint"), alone=True)
def a_tainted_node_takes_no_pod(side):
    taint = {"key": "example.com/busy", "effect": "NoSchedule"}
    side.patch("node", node := the_node(side), {"spec": {"taints": [taint]}})
    try:
        until_the_scheduler_knows(side, "taint")
        side.create(pod("web"))
        return {"why": unschedulable(side, "web")}
    finally:
        side.patch("node", node, {"spec": {"taints": None}})


@scenario(Warned("labels", about=("placed",)))
def a_pod_selects_a_label_that_its_user_gave_a_node(side):
    label = f"example.com/{side.namespace}"
    side.patch("node", node := the_node(side), {"metadata": {"labels": {label: "yes"}}})
    try:
        side.create(pod("web", nodeSelector={label: "yes"}))
        side.start(pod("later"))
        return {
            "label": side.get("node", node)["metadata"]["labels"][label],
            "placed": "nodeName" in side.get("pod", "web")["spec"],
        }
    finally:
        side.patch("node", node, {"metadata": {"labels": {label: None}}})


@scenario()
def a_quota_counts_a_pod_and_refuses_one_too_many(side):
    quota(side, {"pods": "1", "requests.cpu": "1", "limits.memory": "1Gi"})
    side.start(pod("first"))
    seen = {"used": used(side), "refused": refusal(side.create, pod("second"))}
    side.delete("pod", "first")
    return seen | {"freed": wait(lambda: used(side)["pods"] == "0")}


@scenario()
def a_quota_counts_services_and_storage(side):
    quota(side, {"services": "1", "requests.storage": "3Mi"})
    side.create(service("first"), claim("first", "2Mi"))
    return {
        "used": settles(lambda: used(side), {"services": "1", "requests.storage": "2Mi"}),
        "service": refusal(side.create, service("second")),
        "claim": refusal(side.create, claim("second", "2Mi")),
    }


@scenario()
def a_replica_set_says_that_a_quota_stops_it(side):
    quota(side, {"pods": "1"})
    side.create(workload("ReplicaSet", "web", replicas=2))
    side.until_status("replicaset", "web", readyReplicas=1)
    return {"conditions": conditions(side.until_true("replicaset", "web", "ReplicaFailure"))}


@scenario()
def a_limit_range_gives_its_defaults(side):
    defaults = {"cpu": "300m", "memory": "48Mi"}
    limit_range(side, default=defaults, defaultRequest={"cpu": "15m", "memory": "24Mi"})
    bare = pod("web", container(resources={}))

    def limits():
        return side.create(bare, dryRun="All")["spec"]["containers"][0]["resources"].get("limits")

    settles(limits, defaults)
    return {"resources": main_status(side.start(bare))["resources"]}


@scenario()
def a_limit_range_refuses_what_is_above_it(side):
    limit_range(side, max={"memory": "64Mi"})
    return {"refused": wait(lambda: refusal(side.create, pod("web"), dryRun="All"))}


_DEFAULTS = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "2", "memory": "4Gi"}}


@scenario(Shown({"given": {"resources": _DEFAULTS, "class": "Burstable"}}))
def a_container_states_no_resources(side):
    made = side.create(pod("web", container(resources={})))
    resources = made["spec"]["containers"][0]["resources"]
    return {
        "given": {"resources": resources, "class": made["status"]["qosClass"]},
        "runs with them": main_status(side.ready("web")).get("resources", {}) == resources,
    }


@scenario(Shown({"limits": {"quotas": ["tenantry-quota"], "ranges": ["tenantry-defaults"]}}))
def a_namespace_has_no_limits_of_its_own(side):
    side.start(pod("web"))
    return {"limits": {"quotas": side.names("quota"), "ranges": side.names("limitranges")}}
