"""What `init` has to know of Kubernetes, with no cluster to ask. A test compares it with one."""

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube.objects import Resource
from tenantry.stacks.scaffold.names import english_plural
from tenantry.stacks.spec.rights import RBAC, URLS, Right

# For each API: its namespaced kinds, and its cluster-scoped ones.
_KINDS = {
    "v1": (
        "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate"
        " ReplicationController ResourceQuota Secret Service ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    "admissionregistration.k8s.io/v1": (
        "",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"
        " ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io/v1": ("", "CustomResourceDefinition"),
    "apiregistration.k8s.io/v1": ("", "APIService"),
    "apps/v1": ("ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    "autoscaling/v2": ("HorizontalPodAutoscaler", ""),
    "batch/v1": ("CronJob Job", ""),
    "certificates.k8s.io/v1": ("", "CertificateSigningRequest"),
    "coordination.k8s.io/v1": ("Lease", ""),
    "discovery.k8s.io/v1": ("EndpointSlice", ""),
    "flowcontrol.apiserver.k8s.io/v1": ("", "FlowSchema PriorityLevelConfiguration"),
    "networking.k8s.io/v1": ("Ingress NetworkPolicy", "IPAddress IngressClass ServiceCIDR"),
    "node.k8s.io/v1": ("", "RuntimeClass"),
    "policy/v1": ("PodDisruptionBudget", ""),
    f"{RBAC}/v1": ("Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    "resource.k8s.io/v1": ("ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    "scheduling.k8s.io/v1": ("", "PriorityClass"),
    "storage.k8s.io/v1": (
        "",
        "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    ),
}
KINDS = {
    kind: Resource(api_version, kind, english_plural(kind), namespaced)
    for api_version, lists in _KINDS.items()
    for namespaced, kinds in zip((True, False), lists, strict=True)
    for kind in kinds.split()
} | {VIRTUAL_CLUSTERS.kind: VIRTUAL_CLUSTERS}


def _rights(verbs: str, resources: dict[str, str]) -> set[Right]:
    return {
        Right(group, resource, verb)
        for group, names in resources.items()
        for resource in names.split()
        for verb in verbs.split()
    }


_READ, _WRITE = "get list watch", "create update patch delete deletecollection"
EDIT = frozenset(
    _rights(
        f"{_READ} {_WRITE}",
        {
            "": "configmaps events persistentvolumeclaims pods pods/attach pods/exec"
            " pods/portforward pods/proxy replicationcontrollers replicationcontrollers/scale"
            " secrets serviceaccounts services services/proxy",
            "apps": "daemonsets deployments deployments/scale replicasets replicasets/scale"
            " statefulsets statefulsets/scale",
            "autoscaling": "horizontalpodautoscalers",
            "batch": "cronjobs jobs",
            "coordination.k8s.io": "leases",
            "extensions": "daemonsets deployments deployments/scale ingresses networkpolicies"
            " replicasets replicasets/scale",
            "networking.k8s.io": "ingresses networkpolicies",
            "policy": "poddisruptionbudgets",
        },
    )
    | _rights(
        _READ,
        {
            "": "endpoints limitranges namespaces persistentvolumeclaims/status pods/log"
            " pods/status resourcequotas services/status",
            "apps": "controllerrevisions daemonsets/status deployments/status replicasets/status"
            " statefulsets/status",
            "batch": "cronjobs/status jobs/status",
            "discovery.k8s.io": "endpointslices",
            "networking.k8s.io": "ingresses/status",
        },
    )
    | _rights("create", {"": "pods/eviction serviceaccounts/token"})
)
"""What the role `edit` has on any cluster."""
EVERYTHING = frozenset({Right("*", "*", "*"), Right(URLS, "*", "*")})
ROLES = {
    "ClusterRole/cluster-admin": EVERYTHING,
    "ClusterRole/system:auth-delegator": frozenset(
        {
            Right("authentication.k8s.io", "tokenreviews", "create"),
            Right("authorization.k8s.io", "subjectaccessreviews", "create"),
        }
    ),
    "Role/extension-apiserver-authentication-reader": frozenset(
        Right("", "configmaps", verb, "extension-apiserver-authentication")
        for verb in _READ.split()
    ),
}
"""Those that charts bind, and whose rules are the same everywhere."""
AGGREGATED_ROLES = {f"ClusterRole/{name}": name for name in ("view", "edit", "admin")}
