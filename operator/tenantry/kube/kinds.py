"""The built-in kinds that we name, so that using one needs no discovery."""

from tenantry.kube.objects import Resource

_ADMISSION = "admissionregistration.k8s.io/v1"
_RBAC = "rbac.authorization.k8s.io/v1"


def _of_cluster(api_version: str, kind: str, plural: str) -> Resource:
    return Resource(api_version, kind, plural, namespaced=False)


CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
ENDPOINTS = Resource("v1", "Endpoints", "endpoints")
EVENTS = Resource("v1", "Event", "events")
INGRESSES = Resource("networking.k8s.io/v1", "Ingress", "ingresses")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
PODS = Resource("v1", "Pod", "pods")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
ROLE_BINDINGS = Resource(_RBAC, "RoleBinding", "rolebindings")
ROLES = Resource(_RBAC, "Role", "roles")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
SERVICES = Resource("v1", "Service", "services")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")

API_SERVICES = _of_cluster("apiregistration.k8s.io/v1", "APIService", "apiservices")
CLUSTER_ROLE_BINDINGS = _of_cluster(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
CLUSTER_ROLES = _of_cluster(_RBAC, "ClusterRole", "clusterroles")
CRDS = _of_cluster(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"
)
MUTATING_WEBHOOKS = _of_cluster(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
NAMESPACES = _of_cluster("v1", "Namespace", "namespaces")
NODES = _of_cluster("v1", "Node", "nodes")
POLICIES = _of_cluster(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = _of_cluster(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)
PRIORITY_CLASSES = _of_cluster("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASSES = _of_cluster("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
SIGNING_REQUESTS = _of_cluster(
    "certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests"
)
STORAGE_CLASSES = _of_cluster("storage.k8s.io/v1", "StorageClass", "storageclasses")
VALIDATING_WEBHOOKS = _of_cluster(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
VOLUMES = _of_cluster("v1", "PersistentVolume", "persistentvolumes")
