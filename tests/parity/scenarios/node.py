"""What a kubelet does with a pod, and what it reports."""

import json
import re
import socket
import subprocess

from tenantry.kube.objects import dig, only
from tenantry.kube.quantities import parse_quantity
from tests.parity.objects import (
    SERVE,
    conditions,
    config_map,
    container,
    data,
    ending,
    main_status,
    mounting,
    name_of,
    pod,
    secret,
    server,
    thing,
    uid,
)
from tests.parity.scenario import Refused, scenario
from tests.parity.side import PATIENCE, settles, wait
from tests.support.workloads import IDLE, IMAGE

_MEMORY_LIMIT = (
    "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
)


def field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def restarted(side, name):
    return side.until("pod", name, lambda p: main_status(p).get("restartCount"))


def waits_for(side, name, reason):
    def state(pod):
        return dig(main_status(pod), "state", "waiting", default={})

    return state(side.until("pod", name, lambda p: state(p).get("reason") == reason))


def runs(side, main, **spec):
    return {"says": side.output(main, **spec)}


@scenario()
def a_running_pod_has_a_whole_status(side):
    running = side.start(pod("web"))
    status, main = running["status"], main_status(running)
    return {
        "fields": sorted(status),
        "values": only(status, "phase", "qosClass", "hostIP", "hostIPs"),
        "conditions": conditions(running),
        "container": only(main, "name", "image", "imageID", "ready", "started", "resources"),
        "container's fields": sorted(main),
        "mounts": [mount["mountPath"] for mount in main["volumeMounts"]],
        "mounts as in the spec": [mount["name"] for mount in main["volumeMounts"]]
        == [mount["name"] for mount in running["spec"]["containers"][0]["volumeMounts"]],
        "its address": side.sh("web", "hostname -i")
        == status["podIP"]
        == status["podIPs"][0]["ip"],
    }


@scenario()
def a_pod_keeps_the_spec_and_metadata_that_it_was_given(side):
    side.start(pod("web", metadata={"annotations": {"example.com/note": "kept"}}))
    text = side.text("GET", side.path("pod", "web"))
    found = json.loads(re.sub(r"kube-api-access-\w+", "kube-api-access", text))
    return {"spec": found["spec"], **only(found["metadata"], "labels", "annotations")}


@scenario()
def a_pods_status_says_which_generation_it_is_of(side):
    def observed(generation):
        found = side.until_status("pod", "web", observedGeneration=generation)
        return found["metadata"]["generation"]

    side.start(pod("web"))
    first = observed(1)
    side.patch("pod", "web", {"spec": {"activeDeadlineSeconds": 9999}})
    second = observed(2)

    def of_conditions():
        return {c.get("observedGeneration") for c in side.get("pod", "web")["status"]["conditions"]}

    return {"generations": [first, second], "conditions": settles(of_conditions, {2})}


@scenario()
def a_pods_host_ip_is_among_its_nodes_addresses(side):
    running = side.start(pod("web"))
    addresses = side.get("node", running["spec"]["nodeName"])["status"]["addresses"]
    return {"among": running["status"]["hostIP"] in [each["address"] for each in addresses]}


@scenario()
def a_node_describes_itself(side):
    [node] = side.list("nodes")
    labels = ("kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch")
    return {
        "labels": only(node["metadata"]["labels"], *labels),
        "ready": conditions(node)["Ready"][0],
        "schedulable": not node["spec"].get("unschedulable") and not node["spec"].get("taints"),
        "size": only(node["status"], "capacity", "allocatable"),
        "info": only(
            node["status"]["nodeInfo"], "kubeletVersion", "architecture", "operatingSystem"
        ),
    }


@scenario()
def a_pod_tells_its_story_in_events(side):
    running = side.start(pod("web"))
    events = side.events("web", "Scheduled", "Pulled", "Created", "Started")
    return {
        "events": [only(event, "type", "reason", "message") for event in events],
        "about it": {event["involvedObject"]["uid"] for event in events} == {uid(running)},
    }


@scenario()
def a_container_ends_with_its_code_and_its_last_words(side):
    by_file = container("echo sorry >/dev/termination-log; exit 7")
    by_log = container(
        "echo oops; exit 1", "other", terminationMessagePolicy="FallbackToLogsOnError"
    )
    side.create(pod("bad", by_file, by_log, restartPolicy="Never"))
    ended = side.ended("bad")
    endings = [ending(each["state"]) for each in ended["status"]["containerStatuses"]]
    return {"phase": ended["status"]["phase"], "endings": endings}


@scenario()
def a_failed_container_is_restarted_and_its_log_is_kept(side):
    script = f"test -e /data/ran || {{ touch /data/ran; echo first; exit 1; }}; echo second; {IDLE}"
    side.create(pod("flaky", mounting(script), volumes=data(emptyDir={})))
    restarted(side, "flaky")
    status = main_status(side.ready("flaky"))
    return {
        "restarts": status["restartCount"],
        "last": ending(status["lastState"]),
        "logs": [side.logs("flaky", previous="true"), wait(lambda: side.logs("flaky"))],
    }


@scenario()
def a_failed_init_container_fails_its_pod(side):
    side.create(pod("bad", initContainers=[container("exit 2", "setup")], restartPolicy="Never"))
    status = side.ended("bad")["status"]
    setup = ending(status["initContainerStatuses"][0]["state"])
    return {
        "phase": status["phase"],
        "setup": setup,
        "main": status["containerStatuses"][0]["state"],
    }


@scenario()
def a_sidecar_serves_its_pod_and_ends_with_it(side):
    sidecar = container(SERVE, "sidecar", restartPolicy="Always")
    script = "until nc 127.0.0.1 8080 -e true 2>/dev/null; do usleep 100000; done; echo served"
    return runs(side, script, initContainers=[sidecar])


@scenario()
def a_failed_liveness_probe_restarts_a_container(side):
    probe = {"httpGet": {"port": 8080, "path": "/alive"}, "periodSeconds": 1, "failureThreshold": 2}
    side.start(
        pod(
            "web",
            container(f"touch /tmp/alive; {SERVE}", livenessProbe=probe | {"timeoutSeconds": 5}),
        )
    )
    side.sh("web", "rm /tmp/alive")
    restarted(side, "web")
    return {"events": [each["type"] for each in side.events("web", "Unhealthy", "Killing")]}


@scenario()
def a_readiness_gate_holds_a_pod_back(side):
    side.create(pod("web", readinessGates=[{"conditionType": "example.com/warm"}]))
    before = conditions(side.until_true("pod", "web", "ContainersReady"))
    warm = {"status": {"conditions": [{"type": "example.com/warm", "status": "True"}]}}
    side.patch("pod", "web", warm, "status", "strategic")
    return {"before": before, "after": conditions(side.ready("web"))}


@scenario()
def hooks_run_after_the_start_and_before_the_stop(side):
    def hook(word):
        return {"exec": {"command": ["sh", "-c", f"echo {word} >>/dev/termination-log"]}}

    main = container(lifecycle={"postStart": hook("started"), "preStop": hook("stopping")})
    held = {"finalizers": ["example.com/look"]}
    side.start(pod("web", main, metadata=held, terminationGracePeriodSeconds=30))
    try:
        side.delete("pod", "web")
        ended = side.ended("web")
    finally:
        side.patch("pod", "web", {"metadata": {"finalizers": None}})
    return {"ending": ending(main_status(ended)["state"]), "gone": side.until_gone("pod", "web")}


@scenario()
def a_deleted_pod_runs_on_through_its_grace_period(side):
    script = "trap 'echo told' TERM; echo up; until test -e /tmp/done; do usleep 200000; done"
    side.start(pod("web", container(script), terminationGracePeriodSeconds=PATIENCE * 2))
    settles(lambda: side.logs("web"), "up\n")
    deleted = side.delete("pod", "web")["metadata"]
    settles(lambda: side.logs("web"), "up\ntold\n")
    alive = side.sh("web", "echo alive")
    side.sh("web", "touch /tmp/done")
    gone = side.until_gone("pod", "web")
    return {"grace": deleted["deletionGracePeriodSeconds"], "meanwhile": alive, "gone": gone}


@scenario()
def a_pod_fails_at_its_deadline(side):
    side.start(pod("web"))
    side.patch("pod", "web", {"spec": {"activeDeadlineSeconds": 1}})
    return {"status": only(side.ended("web")["status"], "phase", "reason", "message")}


@scenario()
def a_new_image_restarts_only_the_container(side):
    before = side.start(pod("web", container(command=["/bin/busybox", "sleep", "9999"])))
    change = {"spec": {"containers": [{"name": "main", "image": "localhost/pause:dev"}]}}
    side.patch("pod", "web", change, how="strategic")
    after = restarted(side, "web")
    same = before["status"]["podIP"] == after["status"]["podIP"]
    return {"image": main_status(after)["image"], "same address": same}


@scenario()
def a_pods_class_of_service_follows_its_resources(side):
    exact = {"limits": {"cpu": "50m", "memory": "32Mi"}}
    running = side.start(pod("web", container(resources=exact)))
    return {
        "class": running["status"]["qosClass"],
        "resources": running["spec"]["containers"][0]["resources"],
        "limit": side.sh("web", _MEMORY_LIMIT),
    }


@scenario()
def a_pod_is_resized_in_place(side):
    side.start(pod("web"))
    more = {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "192Mi"}}
    change = {"spec": {"containers": [{"name": "main", "resources": more}]}}
    side.patch("pod", "web", change, "resize", "strategic")
    status = main_status(side.until("pod", "web", lambda p: main_status(p)["resources"] == more))
    return {
        "status": only(status, "restartCount", "allocatedResources"),
        "limit": side.sh("web", _MEMORY_LIMIT),
    }


@scenario()
def the_environment_has_the_pods_own_facts(side):
    paths = {
        "NAME": "metadata.name",
        "NAMESPACE": "metadata.namespace",
        "LABEL": "metadata.labels['app']",
        "NODE": "spec.nodeName",
        "ACCOUNT": "spec.serviceAccountName",
        "HOST": "status.hostIP",
    }
    memory = {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}
    env = [field(name, path) for name, path in paths.items()]
    env += [field("ID", "metadata.uid"), field("IP", "status.podIP")]
    env += [
        {"name": "MEMORY", "valueFrom": memory},
        {"name": "BOTH", "value": "$(NAME).$(NAMESPACE)"},
    ]
    running = side.start(pod("web", container(env=env)))
    return {
        "values": side.sh("web", f"echo ${' $'.join([*paths, 'MEMORY', 'BOTH'])}").split(),
        "its own": side.sh("web", "echo $ID $IP") == f"{uid(running)} {running['status']['podIP']}",
    }


@scenario()
def the_environment_comes_from_config_maps_and_secrets(side):
    side.create(config_map("settings", COLOUR="blue"), secret("login", WORD="open sesame"))
    optional = {"configMapKeyRef": {"name": "absent", "key": "x", "optional": True}}
    env = [
        {"name": "X_ONE", "valueFrom": {"secretKeyRef": {"name": "login", "key": "WORD"}}},
        {"name": "X_NONE", "valueFrom": optional},
    ]
    sources = [
        {"prefix": "X_", "configMapRef": {"name": "settings"}},
        {"prefix": "X_", "secretRef": {"name": "login"}},
    ]
    return runs(side, container("env | grep ^X_ | sort", env=env, envFrom=sources))


@scenario()
def a_pod_waits_for_a_config_map_that_is_missing(side):
    side.create(pod("web", container(envFrom=[{"configMapRef": {"name": "late"}}])))
    waiting = waits_for(side, "web", "CreateContainerConfigError")
    side.create(config_map("late", WORD="here"))
    side.ready("web")
    return {"waiting": waiting, "then": side.sh("web", "echo $WORD")}


@scenario()
def a_container_runs_as_the_user_and_with_the_limits_it_asks_for(side):
    confined = {
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    script = "id; pwd; touch /tmp/x 2>&1; grep -E 'NoNewPrivs|CapBnd' /proc/self/status"
    user = {"runAsUser": 1234, "runAsGroup": 2345, "supplementalGroups": [3456]}
    main = container(script, securityContext=confined, workingDir="/bin")
    return runs(side, main, securityContext=user)


@scenario()
def a_root_image_does_not_start_where_root_is_ruled_out(side):
    made = side.create(pod("web", securityContext={"runAsNonRoot": True}))
    message = waits_for(side, "web", "CreateContainerConfigError")["message"]
    return {"message": message.replace(uid(made), "UID")}


@scenario()
def logs_can_be_cut_and_followed(side):
    side.start(
        pod(
            "web",
            container("seq 5; until test -e /tmp/end; do usleep 200000; done; echo end"),
            restartPolicy="Never",
        )
    )
    settles(lambda: side.logs("web", tailLines=2), "4\n5\n")
    side.sh("web", "touch /tmp/end")
    return {
        "followed": side.logs("web", follow="true"),
        "bytes": side.logs("web", limitBytes=4),
        "stamped": bool(re.match(r"\d{4}-\S+Z 1\n", side.logs("web", timestamps="true"))),
    }


@scenario()
def kubectl_exec_passes_input_streams_and_the_exit_code(side):
    side.start(pod("web"))
    script = "tr a-z A-Z; echo aside >&2; exit 5"
    return {
        "result": side.try_kubectl("exec", "-i", "web", "--", "sh", "-c", script, stdin="quiet")
    }


@scenario()
def kubectl_attach_talks_to_the_main_process(side):
    side.start(
        pod("web", container("read word; echo got $word", stdin=True), restartPolicy="Never")
    )
    side.kubectl("attach", "-i", "web", stdin="hello\n")
    side.ended("web")
    return {"log": side.logs("web")}


@scenario()
def kubectl_port_forward_reaches_a_pod(side):
    side.start(server("web"))
    side.fetch("web", "127.0.0.1", 8080)
    command = side.kubectl_command("port-forward", "--address=127.0.0.1", "web", ":8080")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            port = int(re.search(r":(\d+) ->", forward.stdout.readline())[1])
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as line:
                line.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return {"page": line.makefile().read().splitlines()[-1]}
        finally:
            forward.kill()


@scenario()
def ephemeral_containers_join_a_running_pod(side):
    side.start(pod("web"))
    for name in ("first", "second"):
        extra = container(name=name, resources={})
        change = {"spec": {"ephemeralContainers": [extra]}}
        side.patch("pod", "web", change, "ephemeralcontainers", "strategic")

    def states():
        listed = side.get("pod", "web")["status"].get("ephemeralContainerStatuses", [])
        return {status["name"]: [*status["state"]] for status in listed}

    settles(states, {"first": ["running"], "second": ["running"]})
    return {"inside": side.sh("web", "hostname", "second")}


@scenario()
def kubectl_debug_sees_the_processes_of_its_target(side):
    side.start(pod("web", container(command=["sleep", "4321"])))
    flags = ("--profile=baseline", f"--image={IMAGE}", "--target=main", "--container=look")
    side.kubectl("debug", "web", *flags, "--", "sh", "-c", "xargs -0 </proc/1/cmdline")

    def has_ended(pod):
        listed = pod["status"].get("ephemeralContainerStatuses", [])
        return any("terminated" in status["state"] for status in listed)

    side.until("pod", "web", has_ended)
    return {"log": side.logs("web", container="look")}


@scenario(slow=True)
def kubectl_top_shows_pods_and_nodes(side):
    side.start(pod("web"), pod("other"))
    path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{side.namespace}/pods"
    wait(lambda: all(side.attempt("GET", f"{path}/{n}").code == 200 for n in ("web", "other")))
    [item] = side.call("GET", path, labelSelector="app=web")["items"]

    def table(*args):
        return re.sub(r"\b\d+(m|Mi|%)", r"\1", side.kubectl("top", *args)).split()

    return {
        "item": only(item["metadata"], "name", "namespace", "labels"),
        "uses memory": parse_quantity(item["containers"][0]["usage"]["memory"]) > 0,
        "pods": table("pods", "--containers"),
        "nodes": table("nodes"),
    }


@scenario(Refused("privileged"))
def a_container_is_privileged(side):
    # It fits no node, since it would have the machine's devices.
    main = container(securityContext={"privileged": True})
    return {"accepted": name_of(side.create(pod("root", main, nodeSelector={"no": "node"})))}


@scenario(Refused("privileged"))
def a_dry_run_tells_whether_a_pod_would_be_accepted(side):
    wanted = pod("root", container(securityContext={"privileged": True}))
    return {"accepted": name_of(side.create(wanted, dryRun="All"))}


@scenario(Refused("hostNetwork"))
def a_pod_shares_the_nodes_network(side):
    status = side.start(pod("web", hostNetwork=True))["status"]
    return {"the node's address": status["podIP"] == status["hostIP"]}


@scenario(Refused("hostPort"))
def a_pod_takes_a_port_of_the_node(side):
    wanted = pod("web", container(ports=[{"containerPort": 80, "hostPort": 18080}]))
    return {"ports": side.create(wanted)["spec"]["containers"][0]["ports"]}


@scenario(Refused("host"))
def a_probe_names_another_host(side):
    probe = {"tcpSocket": {"host": "127.0.0.1", "port": 1}}
    wanted = pod("web", container(readinessProbe=probe))
    return {"accepted": name_of(side.create(wanted, dryRun="All"))}


@scenario(Refused("runtimeClassName"))
def a_pod_names_a_runtime_class(side):
    side.create(thing("node.k8s.io/v1", "RuntimeClass", side.namespace, handler="runc"))
    return runs(side, "echo ran", runtimeClassName=side.namespace)
