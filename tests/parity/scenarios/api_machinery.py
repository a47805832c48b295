"""What the API server and the garbage collector do with any object, and their extensions."""

import base64
import json
from datetime import timedelta

from tenantry.kube.durations import now
from tenantry.kube.objects import encode_data, only
from tenantry.pki import certificates
from tests.parity.objects import (
    claim,
    config_map,
    data,
    main_status,
    mounting,
    name_of,
    owners,
    pod,
    python,
    secret,
    service,
    thing,
    uid,
    workload,
)
from tests.parity.scenario import scenario
from tests.parity.side import refusal, settles, wait
from tests.support.webhook import webhook_program

_ADMISSION = "admissionregistration.k8s.io/v1"
_PATCH = [
    {"op": "add", "path": "/spec/containers/0/env", "value": [{"name": "BY", "value": "hook"}]}
]
_VERDICT = f"""{{
    "allowed": asked["name"] != "bad",
    "status": {{"message": "not that name"}},
    "patchType": "JSONPatch",
    "patch": "{base64.b64encode(json.dumps(_PATCH).encode()).decode()}",
}}"""
_WEBHOOK = webhook_program(_VERDICT, folder="/data")


def only_here(side):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": side.namespace}}}


def creating(resource):
    return [
        {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": [resource],
        }
    ]


def with_a_pod(side):
    side.create(workload("ReplicaSet", "web"))
    return side.ready(wait(lambda: side.names("pods"))[0])


@scenario()
def the_usual_apis_and_namespaces_are_there(side):
    def served(path):
        return {each["name"]: each["verbs"] for each in side.call("GET", path)["resources"]}

    groups = {group["name"] for group in side.call("GET", "/apis")["groups"]}
    return {
        "version": side.call("GET", "/version")["gitVersion"],
        "groups": sorted(g for g in groups if "." not in g or g.endswith(".k8s.io")),
        "core": served("/api/v1"),
        "metrics": served("/apis/metrics.k8s.io/v1beta1"),
        "namespaces": [
            n for n in side.names("namespaces") if n.startswith("kube-") or n == "default"
        ],
        "ready": side.text("GET", "/readyz"),
    }


@scenario()
def a_watch_sees_a_pod_from_its_start_to_its_end(side):
    since = side.call("GET", side.path("pods"))["metadata"]["resourceVersion"]
    side.start(pod("web"))
    side.delete("pod", "web")
    side.until_gone("pod", "web")
    lines = side.text("GET", side.path("pods"), watch=1, resourceVersion=since, timeoutSeconds=2)
    events = [json.loads(line) for line in lines.splitlines()]
    return {
        "types": list(dict.fromkeys(event["type"] for event in events)),
        "phases": list(dict.fromkeys(event["object"]["status"]["phase"] for event in events)),
        "one pod": len({uid(event["object"]) for event in events}),
    }


@scenario()
def a_list_comes_in_pages_and_by_selector(side):
    side.create(*(config_map(f"n{n}", {"labels": {"odd": str(n % 2)}}) for n in range(5)))
    pages, token = [], ""
    while not pages or token:
        query = {"labelSelector": "odd", "limit": 2, "continue": token}
        page = side.call("GET", side.path("configmaps"), **query)
        pages.append([name_of(each) for each in page["items"]])
        token = page["metadata"].get("continue")
    side.call("DELETE", side.path("configmaps"), labelSelector="odd in (1)")
    return {"pages": pages, "left": side.names("configmaps", "odd")}


@scenario()
def kubectl_get_shows_the_usual_columns(side):
    side.create(service("web"))
    side.start(pod("web"))

    def row(kind, *varying):
        table = side.call(
            "GET",
            side.path(kind, "web"),
            None,
            {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"},
        )
        names = [column["name"] for column in table["columnDefinitions"]]
        cells = zip(names, table["rows"][0]["cells"], strict=True)
        return {name: cell for name, cell in cells if name not in ("Age", *varying)}

    return {"pod": row("pod", "IP"), "service": row("service", "Cluster-IP")}


@scenario()
def kubectl_apply_changes_only_what_has_changed(side):
    def apply(*objects):
        return side.try_kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    first = apply(service("web"), config_map("settings", a="1"))
    address = side.get("service", "web")["spec"]["clusterIP"]
    second = apply(service("web"), config_map("settings", a="2"))
    same = side.get("service", "web")["spec"]["clusterIP"] == address
    return {"first": first, "second": second, "same address": same}


@scenario()
def server_side_apply_knows_who_owns_a_field(side):
    def apply(manager, port, **query):
        wanted = service("web", ports=[{"port": 80, "targetPort": port}])
        return side.patch("service", "web", wanted, how="apply", fieldManager=manager, **query)

    first = apply("ann", 8080)
    conflict = refusal(apply, "bob", 8081)
    forced = apply("bob", 8081, force="true")
    return {
        "conflict": conflict,
        "ports": forced["spec"]["ports"],
        "managers": sorted(entry["manager"] for entry in forced["metadata"]["managedFields"]),
        "same address": forced["spec"]["clusterIP"] == first["spec"]["clusterIP"],
    }


@scenario()
def a_dry_run_leaves_nothing_behind(side):
    side.create(pod("web"), service("web"), claim("web"), dryRun="All")
    side.start(pod("later"))
    return {"names": [side.names(kind) for kind in ("pods", "services", "pvc")]}


@scenario()
def bad_requests_are_refused_in_the_usual_words(side):
    stale = side.create(config_map("note"))
    side.patch("configmap", "note", {"data": {"a": "1"}})
    side.create(service("web"))
    return {
        "stale": refusal(side.call, "PUT", side.path("configmap", "note"), stale),
        "taken": refusal(side.create, service("web")),
        "invalid": refusal(side.create, service("bad", ports=[{"port": 99999}])),
        "misspelt": refusal(side.create, pod("web", volume=[]), fieldValidation="Strict"),
        "no containers": refusal(side.create, pod("web", containers=[])),
    }


@scenario()
def deleting_an_owner_deletes_its_pods_first_if_asked(side):
    child = with_a_pod(side)
    held = side.delete("replicaset", "web", propagationPolicy="Foreground")
    side.until_gone("replicaset", "web")
    return {
        "finalizers": held["metadata"]["finalizers"],
        "pod gone": not side.get("pod", name_of(child)),
    }


@scenario()
def an_orphaned_pod_runs_on(side):
    child = with_a_pod(side)
    side.delete("replicaset", "web", propagationPolicy="Orphan")
    side.until_gone("replicaset", "web")
    orphan = side.ready(name_of(child))
    same = main_status(orphan)["containerID"] == main_status(child)["containerID"]
    side.delete("pod", name_of(child))
    return {"no owner": not owners(orphan), "same container": same}


@scenario()
def what_a_service_owns_goes_with_it(side):
    owner = only(made := side.create(service("web")), "apiVersion", "kind") | only(
        made["metadata"], "name", "uid"
    )
    side.start(pod("web", metadata={"ownerReferences": [owner]}))
    side.delete("service", "web")
    return {
        "pod": side.until_gone("pod", "web"),
        "slices": wait(lambda: not side.list("endpointslices")),
    }


@scenario(slow=True)
def a_deleted_namespace_takes_all_with_it_and_can_be_made_again(side):
    doomed = side.neighbour()
    doomed.create(service("web"), secret("login", word="old"))
    doomed.start(pod("web"))
    phase = side.delete("namespace", doomed.namespace)["status"]["phase"]
    refused = wait(lambda: refusal(doomed.create, config_map("late"), dryRun="All"))
    side.until_gone("namespace", doomed.namespace)
    with doomed:
        empty = not any(doomed.names(kind) for kind in ("pods", "services", "secrets"))
        return {
            "phase": phase,
            "refused": refused,
            "empty": empty,
            "runs": doomed.output("echo again"),
        }


@scenario()
def a_custom_resource_is_defaulted_validated_and_pruned(side):
    group = f"{side.namespace}.example.com"
    size = {"type": "integer", "default": 1, "x-kubernetes-validations": [{"rule": "self < 9"}]}
    fields = {"spec": {"type": "object", "properties": {"size": size}}}
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": fields}}
    names = {"kind": "Crate", "plural": "crates"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    side.create(
        thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"crates.{group}", spec=spec)
    )
    side.until_true("crd", f"crates.{group}", "Established")
    path = f"/apis/{group}/v1/namespaces/{side.namespace}/crates"
    wait(lambda: side.attempt("GET", path).code == 200)

    def create(name, **spec):
        return side.call("POST", path, thing(f"{group}/v1", "Crate", name, spec=spec))

    return {
        "stored": create("small", colour="red")["spec"],
        "refused": refusal(create, "large", size=9),
    }


@scenario()
def an_admission_policy_refuses_what_it_rules_out(side):
    spec = {
        "matchConstraints": {"resourceRules": creating("configmaps"), **only_here(side)},
        "validations": [
            {"expression": "object.metadata.name != 'bad'", "message": "not that name"}
        ],
    }
    binding = {"policyName": side.namespace, "validationActions": ["Deny"]}
    side.create(thing(_ADMISSION, "ValidatingAdmissionPolicy", side.namespace, spec=spec))
    side.create(thing(_ADMISSION, "ValidatingAdmissionPolicyBinding", side.namespace, spec=binding))
    refused = wait(lambda: refusal(side.create, config_map("bad"), dryRun="All"))
    return {"refused": refused, "accepted": name_of(side.create(config_map("good")))}


@scenario()
def a_webhook_in_a_pod_changes_and_refuses_pods(side):
    day, host = timedelta(days=1), f"hook.{side.namespace}.svc"
    authority = certificates.new_authority("hook", lifetime=day, now=now())
    leaf = certificates.LeafSpec(
        common_name="hook", usages=(certificates.SERVER,), lifetime=day, hosts=(host,)
    )
    pair = certificates.issue(leaf, authority, now=now())
    side.create(thing("v1", "Secret", "hook", data=encode_data(pair.to_data())), service("hook"))
    main = python(side, _WEBHOOK, volumeMounts=mounting()["volumeMounts"])
    side.start(pod("hook", main, volumes=data(secret={"secretName": "hook"})))
    address = {"namespace": side.namespace, "name": "hook", "port": 80}
    webhook = {
        "name": "hook.example.com",
        "clientConfig": {
            "service": address,
            **encode_data({"caBundle": authority.certificate_pem}),
        },
        "rules": creating("pods"),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **only_here(side),
    }
    side.create(
        thing(_ADMISSION, "MutatingWebhookConfiguration", side.namespace, webhooks=[webhook])
    )
    denial = '400 admission webhook "hook.example.com" denied the request: not that name'
    settles(lambda: refusal(side.create, pod("bad"), dryRun="All"), denial)
    return {"changed": side.output("echo $BY")}


@scenario()
def a_lease_is_taken_by_one_holder_only(side):
    lease = side.create(thing("coordination.k8s.io/v1", "Lease", "leader", spec={}))

    def take(holder):
        return side.call(
            "PUT", side.path("lease", "leader"), lease | {"spec": {"holderIdentity": holder}}
        )

    return {"first": take("ann")["spec"], "second": refusal(take, "bob")}
