"""What a ClusterVersion's `oidc` means for one tenant, and what may not stand beside it."""

from cryptography import x509
from yarl import URL

from tenantry.api.clusterversion import TENANT_PLACEHOLDER, ClusterVersionSpec
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange

# With these, an issuer's names could lose their prefix, and so become `system:masters`.
_OWN_FLAGS = {"authentication-config", "oidc-username-prefix", "oidc-groups-prefix"}


def check(version: ClusterVersionSpec) -> None:
    """What the CRD cannot. The API server would start all the same, and let nobody in."""
    if (oidc := version.oidc) is None:
        return
    flags = (name.lstrip("-") for name in version.extra_flags.get("apiServer", {}))
    if clashes := _OWN_FLAGS.intersection(flags):
        raise NeedsChange("Invalid", f"spec.extraFlags cannot set {min(clashes)} beside spec.oidc")
    try:
        URL(oidc.issuer_url)
    except ValueError as error:
        raise NeedsChange("Invalid", f"spec.oidc.issuerURL is no URL: {error}") from None
    try:
        if oidc.certificate_authority is not None:
            x509.load_pem_x509_certificates(oidc.certificate_authority.encode())
    except ValueError:
        message = "spec.oidc.certificateAuthority must be certificates as PEM, and not in base64"
        raise NeedsChange("Invalid", message) from None


def for_tenant(version: ClusterVersionSpec, tenant: Key) -> ClusterVersionSpec:
    """A namespace's name has no dot, so no two tenants get the same audience."""
    if (oidc := version.oidc) is None:
        return version
    audience = oidc.client_id.replace(TENANT_PLACEHOLDER, f"{tenant.namespace}.{tenant.name}")
    return version.model_copy(update={"oidc": oidc.model_copy(update={"client_id": audience})})
