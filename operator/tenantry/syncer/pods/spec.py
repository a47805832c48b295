"""The host's pod for a tenant's, made so that it believes that it lives in the tenant."""

import json
import re
from collections.abc import Iterator
from functools import cache, partial

from yarl import URL

from tenantry.api.wellknown import CLUSTER_LABEL, KEEPS_AWAKE, SYNCED_LABEL
from tenantry.clusters.copies.eviction import (
    SAFE_TO_EVICT,
    is_daemon,
    may_be_moved,
    why_it_keeps_awake,
)
from tenantry.kube.kinds import CONFIG_MAPS, PODS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, digest, encode_data, only
from tenantry.syncer.pods.defaults import with_defaults
from tenantry.syncer.pods.rules import REQUIRED, every_container
from tenantry.syncer.tenant.config import SyncConfig, data_name, disguised, rename_keys

# A field that a later Kubernetes adds does not reach the host until somebody has judged it.
_PASSED = (
    *("containers", "initContainers", "volumes", "imagePullSecrets", "resources", "os"),
    "ephemeralContainers",
    *("restartPolicy", "terminationGracePeriodSeconds", "activeDeadlineSeconds", "readinessGates"),
    *("securityContext", "hostUsers", "hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"),
    *("hostname", "subdomain", "setHostnameAsFQDN", "hostAliases", "dnsPolicy", "dnsConfig"),
    *("nodeSelector", "affinity", "topologySpreadConstraints", "enableServiceLinks"),
)
_API_NAME = "kubernetes.default.svc"
_NO_CREDENTIALS = {
    "type": "kubernetes.io/dockerconfigjson",
    "data": encode_data({".dockerconfigjson": b'{"auths": {}}'}),
}
_ONE_KEY = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_MOST_NAMESERVERS = 3
DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"

# A kind, the map that holds the name of one of its objects, and the name's key in that map.
Mention = tuple[Resource, Object, str]


def host_pod(pod: Object, config: SyncConfig) -> Object:
    spec = with_defaults(only(pod["spec"], *_PASSED), config.policy.container_defaults)
    result = config.copy_of(PODS, pod, spec=spec)
    result["metadata"]["labels"][CLUSTER_LABEL] = config.root
    if why := why_it_keeps_awake(pod):
        result["metadata"]["labels"][KEEPS_AWAKE] = why
    # The host's cluster autoscaler knows none of the tenant's controllers.
    if is_daemon(pod):
        result["metadata"]["annotations"][DAEMON] = "true"
    elif may_be_moved(pod):
        result["metadata"]["annotations"][SAFE_TO_EVICT] = "true"
    result["metadata"]["annotations"] |= _redirect_downward_api(spec, pod)
    for _, holder, field in mentions(spec):
        holder[field] = data_name(holder[field])
    _replace_tokens(spec, pod)
    _replace_ephemeral_volumes(spec, pod)
    _point_at_the_tenant(spec, pod["metadata"]["namespace"], config)
    _confine_affinity(spec, config)
    if node := pod["spec"].get("nodeName"):
        _pin(spec, node)
    imposed = config.policy.pods
    spec["automountServiceAccountToken"] = False
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | imposed.node_selector
    spec |= imposed.model_dump(by_alias=True, exclude={"node_selector"}, exclude_defaults=True)
    return result


def token_secret_name(pod_uid: str) -> str:
    return f"tenantry-token-{pod_uid}"


def token_requests(pod: Object) -> dict[str, Object]:
    """By their keys in the pod's token Secret."""
    return {_token_key(token): token for _, token in _tokens(pod["spec"])}


def claim_names(spec: Object) -> list[str]:
    names = (dig(v, "persistentVolumeClaim", "claimName") for v in spec.get("volumes", []))
    return list(filter(None, names))


def mentions(spec: Object) -> list[Mention]:
    """Every place where a pod names a ConfigMap or a Secret."""
    maps, secrets = CONFIG_MAPS, SECRETS
    found = [(secrets, reference, "name") for reference in spec.get("imagePullSecrets", [])]
    for volume in spec.get("volumes", []):
        found += [(maps, volume.get("configMap"), "name")]
        found += [(secrets, volume.get("secret"), "secretName")]
        found += [(secrets, dig(volume, "csi", "nodePublishSecretRef"), "name")]
        for source in dig(volume, "projected", "sources", default=[]):
            found += [
                (maps, source.get("configMap"), "name"),
                (secrets, source.get("secret"), "name"),
            ]
    for container in every_container(spec):
        for source in container.get("envFrom", []):
            found += [(maps, source.get("configMapRef"), "name")]
            found += [(secrets, source.get("secretRef"), "name")]
        for variable in container.get("env", []):
            found += [(maps, dig(variable, "valueFrom", "configMapKeyRef"), "name")]
            found += [(secrets, dig(variable, "valueFrom", "secretKeyRef"), "name")]
    return [(resource, holder, field) for resource, holder, field in found if dig(holder, field)]


def if_absent(pod: Object) -> dict[tuple[Resource, Key], Object | None]:
    """For each of those, the content that is as good as none. None if the pod cannot do without."""
    pulling, found = (
        pod["spec"].get("imagePullSecrets", []),
        dict[tuple[Resource, Key], Object | None](),
    )
    for resource, holder, field in mentions(pod["spec"]):
        named = resource, Key(pod["metadata"]["namespace"], holder[field])
        if any(holder is entry for entry in pulling):
            found.setdefault(named, _NO_CREDENTIALS)
        elif holder.get("optional"):
            found.setdefault(named, {})
        else:
            found[named] = None
    return found


def _tokens(spec: Object) -> Iterator[tuple[Object, Object]]:
    for volume in spec.get("volumes", []):
        for source in dig(volume, "projected", "sources", default=[]):
            if "serviceAccountToken" in source:
                yield source, source["serviceAccountToken"]


def _token_key(token: Object) -> str:
    return digest(only(token, "audience", "expirationSeconds"))


def _replace_tokens(spec: Object, pod: Object) -> None:
    for source, token in _tokens(spec):
        del source["serviceAccountToken"]
        item = {"key": _token_key(token), "path": token["path"]}
        source["secret"] = {"name": token_secret_name(pod["metadata"]["uid"]), "items": [item]}


def _replace_ephemeral_volumes(spec: Object, pod: Object) -> None:
    """The tenant's controller manager makes their claims, which are synced like any other."""
    for volume in spec.get("volumes", []):
        if volume.pop("ephemeral", None):
            claim = f"{pod['metadata']['name']}-{volume['name']}"
            volume["persistentVolumeClaim"] = {"claimName": claim}


def _redirect_downward_api(spec: Object, pod: Object) -> dict[str, str]:
    """To annotations that hold the tenant's values, and that are returned."""
    readers = [v.get("valueFrom") for c in every_container(spec) for v in c.get("env", [])]
    for volume in spec.get("volumes", []):
        for source in (volume, *dig(volume, "projected", "sources", default=[])):
            readers += dig(source, "downwardAPI", "items", default=[])
    annotations, value_at = {}, cache(partial(_tenants_value, pod))
    for reference in filter(None, (dig(reader, "fieldRef") for reader in readers)):
        if (value := value_at(reference["fieldPath"])) is not None:
            name = f"tenantry.dev/field-{digest(reference['fieldPath'])}"
            annotations[name], reference["fieldPath"] = value, f"metadata.annotations['{name}']"
    return annotations


def _tenants_value(pod: Object, path: str) -> str | None:
    """None for a field that is the same on the host."""
    if one := _ONE_KEY.fullmatch(path):
        return str(dig(pod, "metadata", one[1], one[2], default=""))
    if path in ("metadata.labels", "metadata.annotations"):
        pairs = sorted(dig(pod, *path.split("."), default={}).items())
        return "\n".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pairs)
    if path in ("metadata.namespace", "metadata.uid", "spec.serviceAccountName"):
        return str(dig(pod, *path.split("."), default=""))
    return None


def _point_at_the_tenant(spec: Object, namespace: str, config: SyncConfig) -> None:
    # A certificate from before it had to name that address is used until it is renewed.
    host = config.api_address if config.is_api_address_certified else _API_NAME
    url = str(URL.build(scheme="tcp", host=host, port=443))
    variables = {
        "KUBERNETES_SERVICE_HOST": host,
        "KUBERNETES_SERVICE_PORT": "443",
        "KUBERNETES_SERVICE_PORT_HTTPS": "443",
        "KUBERNETES_PORT": url,
        "KUBERNETES_PORT_443_TCP": url,
        "KUBERNETES_PORT_443_TCP_ADDR": host,
    }
    for container in every_container(spec):
        own = container.get("env", [])
        unset = variables.keys() - {variable["name"] for variable in own}
        container["env"] = [*({"name": n, "value": variables[n]} for n in sorted(unset)), *own]
    if host == _API_NAME:
        alias = {"ip": config.api_address, "hostnames": [host, f"{host}.{config.cluster_domain}"]}
        spec["hostAliases"] = [*spec.get("hostAliases", []), alias]
    if spec.get("dnsPolicy", "ClusterFirst").startswith("ClusterFirst"):
        own, domain = spec.get("dnsConfig", {}), config.cluster_domain
        searches = [f"{namespace}.svc.{domain}", f"svc.{domain}", domain, *own.get("searches", [])]
        options = [{"name": "ndots", "value": "5"}, *own.get("options", [])]
        spec["dnsPolicy"] = "None"
        spec["dnsConfig"] = {
            "nameservers": [config.dns_address, *own.get("nameservers", [])][:_MOST_NAMESERVERS],
            "searches": list(dict.fromkeys(searches)),
            "options": list({option["name"]: option for option in options}.values()),
        }


def _pin(spec: Object, node: str) -> None:
    """Through the host's scheduler, which keeps to the node's taints and its room."""
    required = (
        spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(REQUIRED, {})
    )
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [{"key": "metadata.name", "operator": "In", "values": [node]}]


def _confine_affinity(spec: Object, config: SyncConfig) -> None:
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = dig(spec, "affinity", kind, default={})
        preferred = rules.get("preferredDuringSchedulingIgnoredDuringExecution", [])
        for term in (*rules.get(REQUIRED, []), *(rule["podAffinityTerm"] for rule in preferred)):
            # The tenant's API server has merged these into the selector already.
            term.pop("matchLabelKeys", None)
            term.pop("mismatchLabelKeys", None)
            rename_keys(term.get("labelSelector"), config.label)
            if "namespaces" in term:
                term["namespaces"] = [config.host_namespace(name) for name in term["namespaces"]]
            if (namespaces := term.get("namespaceSelector")) is not None:
                rename_keys(namespaces, disguised)
                namespaces.setdefault("matchLabels", {})[SYNCED_LABEL] = config.root
    for constraint in spec.get("topologySpreadConstraints", []):
        rename_keys(selector := constraint.get("labelSelector"), config.label)
        merged = {rule["key"] for rule in dig(selector, "matchExpressions", default=[])}
        keys = map(config.label, constraint.pop("matchLabelKeys", []))
        if unmerged := [key for key in keys if key not in merged]:
            constraint["matchLabelKeys"] = unmerged
