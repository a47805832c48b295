"""Volumes of every kind, and claims."""

import itertools

from tenantry.kube.objects import is_deleting, only
from tests.parity.objects import (
    app,
    claim,
    conditions,
    config_map,
    container,
    data,
    mounting,
    name_of,
    owners,
    pod,
    secret,
    thing,
    uid,
    workload,
)
from tests.parity.scenario import Refused, Warned, scenario
from tests.parity.side import refusal, settles, wait
from tests.support.workloads import IDLE

_LIST = """cd /data
for f in $(find -L * -type f | sort); do echo $f $(stat -Lc '%a %u:%g' $f) $(cat $f); done"""
_CLAIMED = data(persistentVolumeClaim={"claimName": "data"})


def files(side, volumes, **spec):
    return {"files": side.output(mounting(_LIST), volumes=volumes, **spec)}


def bound(side, name="data"):
    return side.until_status("pvc", name, phase="Bound")


def volume_of(side, name="data"):
    return side.until_status("pv", bound(side, name)["spec"]["volumeName"], phase="Bound")


def comes_to_hold(side, path, text):
    """A change of its pod makes the kubelet look now, and not within a minute."""
    nudges = itertools.count()

    def look():
        side.patch("pod", "web", {"metadata": {"annotations": {"nudge": str(next(nudges))}}})
        return side.sh("web", f"cat {path}")

    return settles(look, text)


@scenario()
def a_config_map_is_mounted_with_its_paths_and_modes(side):
    side.create(config_map("files", a="one", b="two") | {"binaryData": {"c": "dGhyZWU="}})
    items = [{"key": "a", "path": "deep/a", "mode": 0o400}, {"key": "c", "path": "c"}]
    return files(side, data(configMap={"name": "files", "items": items}))


@scenario()
def a_secret_is_mounted_for_the_pods_group(side):
    side.create(secret("login", word="sesame"))
    volumes = data(secret={"secretName": "login", "defaultMode": 0o440})
    return files(side, volumes, securityContext={"runAsUser": 1000, "fsGroup": 2000})


@scenario()
def a_mounted_config_map_follows_its_changes(side):
    side.create(config_map("files", word="old"))
    side.start(pod("web", mounting(), volumes=data(configMap={"name": "files"})))
    before = side.sh("web", "cat /data/word")
    side.patch("configmap", "files", {"data": {"word": "new"}})
    return {"before": before, "after": comes_to_hold(side, "/data/word", "new")}


@scenario()
def an_optional_secret_appears_and_goes(side):
    side.start(
        pod("web", mounting(), volumes=data(secret={"secretName": "late", "optional": True}))
    )
    side.create(secret("late", word="here"))
    came = comes_to_hold(side, "/data/word", "here")
    side.delete("secret", "late")
    return {
        "came": came,
        "went": comes_to_hold(side, "/data/word 2>/dev/null || echo gone", "gone"),
    }


@scenario()
def an_immutable_config_map_is_mounted_and_cannot_change(side):
    side.create(config_map("fixed", word="old") | {"immutable": True})
    refused = refusal(side.patch, "configmap", "fixed", {"data": {"word": "new"}})
    return {"refused": refused, **files(side, data(configMap={"name": "fixed"}))}


@scenario()
def a_projected_volume_joins_its_sources(side):
    side.create(config_map("files", a="one"), secret("login", b="two"))
    facts = [
        {"path": name, "fieldRef": {"fieldPath": f"metadata.{name}"}}
        for name in ("name", "namespace")
    ]
    sources = [
        {"configMap": {"name": "files"}},
        {"secret": {"name": "login"}},
        {"downwardAPI": {"items": facts}},
    ]
    return files(side, data(projected={"sources": sources}))


@scenario()
def a_pod_reads_its_labels_from_a_file(side):
    items = [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]
    labels = {"labels": {"app": "web", "app.kubernetes.io/part-of": "shop"}}
    side.start(pod("web", mounting(), metadata=labels, volumes=data(downwardAPI={"items": items})))
    before = side.sh("web", "cat /data/labels")
    side.patch("pod", "web", {"metadata": {"labels": {"app": "new"}}})
    return {
        "before": before,
        "after": comes_to_hold(side, "/data/labels | grep ^app=", 'app="new"'),
    }


@scenario()
def a_pod_reads_its_annotations_from_a_file(side):
    items = [{"path": "notes", "fieldRef": {"fieldPath": "metadata.annotations"}}]
    notes = {"annotations": {"example.com/note": "kept"}}
    # The kubelet adds two of its own, one of them a time.
    main = mounting("grep -v ^kubernetes.io/config /data/notes")
    return {"lines": side.output(main, metadata=notes, volumes=data(downwardAPI={"items": items}))}


@scenario()
def containers_share_an_empty_dir_in_memory(side):
    volumes = data(emptyDir={"medium": "Memory", "sizeLimit": "4Mi"})
    writer = mounting("echo shared >/data/note", name="writer")
    reader = mounting("cat /data/note; stat -c %a /data; df -k /data | awk '{print $1, $2}'")
    return {"says": side.output(reader, initContainers=[writer], volumes=volumes)}


@scenario()
def a_sub_path_mounts_one_file(side):
    side.create(config_map("files", blue="sky", green="grass"))
    mount = {"name": "data", "mountPath": "/etc/colour", "subPathExpr": "$(COLOUR)"}
    main = container(
        "cat /etc/colour", volumeMounts=[mount], env=[{"name": "COLOUR", "value": "blue"}]
    )
    return {"says": side.output(main, volumes=data(configMap={"name": "files"}))}


@scenario()
def the_default_storage_class_is_listed(side):
    found = wait(lambda: side.get("storageclass", "standard"))
    fields = ("provisioner", "reclaimPolicy", "volumeBindingMode", "allowVolumeExpansion")
    default = found["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
    return {"default": default, **only(found, *fields)}


@scenario()
def a_claim_is_bound_to_a_new_volume_which_goes_with_it(side):
    made = side.create(claim("data", "5Mi"))
    volume = volume_of(side)
    fields = ("capacity", "accessModes", "storageClassName", "persistentVolumeReclaimPolicy")
    seen = {
        "claim": bound(side)["status"],
        "volume": only(volume["spec"], *fields),
        "each other's": volume["spec"]["claimRef"]["uid"] == uid(made),
    }
    side.delete("pvc", "data")
    return seen | {"gone": side.until_gone("pv", name_of(volume))}


@scenario()
def a_claim_in_use_outlasts_its_deletion(side):
    side.create(claim("data"))
    side.start(pod("web", mounting(), volumes=_CLAIMED))
    side.delete("pvc", "data")
    usable = side.sh("web", "echo still >/data/note; cat /data/note")
    held = is_deleting(bound(side))
    side.delete("pod", "web")
    return {"usable": usable, "held": held, "gone": side.until_gone("pvc", "data")}


@scenario()
def a_claim_grows_but_does_not_shrink(side):
    def resize(size):
        side.patch("pvc", "data", {"spec": {"resources": {"requests": {"storage": size}}}})

    side.create(claim("data", "2Mi"))
    bound(side)
    resize("8Mi")
    grown = side.until_status("pvc", "data", capacity={"storage": "8Mi"})
    settles(lambda: volume_of(side)["spec"]["capacity"], {"storage": "8Mi"})
    return {"status": grown["status"], "refused": refusal(resize, "1Mi")}


@scenario()
def a_pod_waits_for_its_claim(side):
    side.create(pod("web", mounting(), volumes=_CLAIMED))
    waiting = side.until("pod", "web", conditions)
    side.create(claim("data"))
    return {"waiting": conditions(waiting), "then": conditions(side.ready("web"))}


@scenario()
def a_stateful_pod_finds_its_claim_again(side):
    claims = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    main = mounting(f"echo start >>/data/log; {IDLE}")
    side.create(workload("StatefulSet", "db", main, volumeClaimTemplates=claims, **policy))
    first = side.ready("db-0")
    side.delete("pod", "db-0")
    side.until("pod", "db-0", lambda found: uid(found) != uid(first))
    side.ready("db-0")
    log = settles(lambda: side.sh("db-0", "cat /data/log"), "start\nstart")
    side.delete("statefulset", "db")
    return {"log": log, "gone with the set": side.until_gone("pvc", "data-db-0")}


@scenario()
def an_ephemeral_claim_lives_as_long_as_its_pod(side):
    volumes = data(ephemeral={"volumeClaimTemplate": {"spec": claim("data")["spec"]}})
    side.start(pod("web", mounting(), volumes=volumes))
    seen = {
        "owners": owners(bound(side, "web-data")),
        "usable": side.sh("web", "touch /data/x; ls /data"),
    }
    side.delete("pod", "web")
    return seen | {"gone": side.until_gone("pvc", "web-data")}


@scenario(Refused("hostPath"))
def a_pod_mounts_a_folder_of_the_node(side):
    folder = {"path": "/var/lib/volumes", "type": "Directory"}
    return {
        "says": side.output(mounting("test -d /data && echo there"), volumes=data(hostPath=folder))
    }


@scenario(Refused("selector"))
def a_claim_selects_volumes_by_label(side):
    return {"spec": side.create(claim("data", storageClassName="", selector=app("db")))["spec"]}


@scenario(Refused("dataSource"))
def a_claim_is_cloned_from_another(side):
    source = {"kind": "PersistentVolumeClaim", "name": "data"}
    return {"spec": side.create(claim("data"), claim("copy", dataSource=source))["spec"]}


@scenario(Warned("no pod can use it"))
def a_user_defines_a_volume(side):
    spec = {
        "capacity": {"storage": "1Mi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": side.namespace,
        "hostPath": {"path": f"/var/lib/volumes/{side.namespace}"},
    }
    side.create(thing("v1", "PersistentVolume", side.namespace, spec=spec))
    return {"spec": side.until_status("pv", side.namespace, phase="Available")["spec"]}
