"""Warns whoever applies a controller of what its pods will meet. None of these is copied."""

from tenantry.kube import kinds
from tenantry.kube.objects import Object, Resource, dig
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.pods.admission import check_pod
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.tenant import Tenant

_TEMPLATE = "%s.spec.?template.orValue(%s.spec.?jobTemplate.orValue(null))"
_CHANGES = f"{_TEMPLATE % ('object', 'object')} != {_TEMPLATE % ('oldObject', 'oldObject')}"


class _Controllers(SyncedKind):
    """As Pod Security does, it refuses only the pods."""

    selector = None
    validates = Hook(
        when=f"!has(object.metadata.ownerReferences) && (oldObject == null || {_CHANGES})"
    )

    async def validate(self, tenant: Tenant, review: Review) -> None:
        try:
            await check_pod(tenant, _a_pod_of(review.obj), review)
        except Refused as refusal:
            review.warnings.append(f"its pods will be refused: {refusal.message}")


class Deployments(_Controllers):
    resource = kinds.DEPLOYMENTS


class StatefulSets(_Controllers):
    resource = kinds.STATEFUL_SETS


class DaemonSets(_Controllers):
    resource = kinds.DAEMON_SETS


class ReplicaSets(_Controllers):
    resource = Resource("apps/v1", "ReplicaSet", "replicasets")


class ReplicationControllers(_Controllers):
    resource = Resource("v1", "ReplicationController", "replicationcontrollers")


class Jobs(_Controllers):
    resource = kinds.JOBS


class CronJobs(_Controllers):
    resource = kinds.CRON_JOBS


class RuntimeClasses(SyncedKind):
    resource = kinds.RUNTIME_CLASSES
    selector = None
    validates = Hook(("CREATE",))

    async def validate(self, tenant: Tenant, review: Review) -> None:
        if review.obj["metadata"]["name"] != tenant.config.policy.pods.runtime_class_name:
            review.warnings.append(
                "pods that name it will be refused: the host chooses the runtime"
            )


def _a_pod_of(controller: Object) -> Object:
    given, metadata = controller["spec"], controller["metadata"]
    template = dig(given, "jobTemplate", "spec", default=given)["template"]
    claims = [claim["metadata"]["name"] for claim in given.get("volumeClaimTemplates", [])]
    volumes = [v for v in template["spec"].get("volumes", []) if v["name"] not in claims]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    subdomain = {"subdomain": given["serviceName"]} if given.get("serviceName") else {}
    own = {"name": metadata["uid"], "namespace": metadata["namespace"], "uid": metadata["uid"]}
    return {
        "metadata": template.get("metadata", {}) | own,
        "spec": template["spec"] | {"volumes": volumes} | subdomain,
    }
