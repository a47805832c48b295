"""What an engine is given, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tenantry.kube.objects import Object

if TYPE_CHECKING:
    from tenantry.kube.rest.client import Client
    from tenantry.kube.rest.connection import Connection


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """Whose rights Helm's `lookup` has. It is never the operator's own: one of these is set."""

    kubeconfig: bytes | None = field(default=None, repr=False)
    """A tenant's, already checked to hold only inline data."""
    impersonate: str | None = None
    """A user of the cluster that `host` reaches."""
    group: str | None = None
    """That user's only one."""
    host: "Connection | None" = None


@dataclass(frozen=True, kw_only=True)
class Request:
    source: Path
    """The source's folder. Its content never changes, so its path can key a cache."""
    directory: str
    """Within the source, as the configuration's author wrote it. Empty means the root."""
    instance: Object
    """`apiVersion`, `kind`, `spec`, and of `metadata` the names, uid, labels and annotations.

    It may also have `values`, which a chart then gets in place of `spec`, `children` and `tenant`.
    """
    namespace: str
    """Where objects go that name none."""
    options: Object = field(default_factory=dict)
    """The configuration's `engine`, such as `{"type": "kustomize", "kustomize": {...}}`."""
    lookup: Lookup | None = None
    cluster: "Client | None" = None
    """The target. A chart is told its version and its kinds, and nothing else by this way."""
    api_versions: tuple[str, ...] = ()
    """Without a `cluster`: what a chart is told is served, beside what Helm knows itself."""
    release: str = ""
    """The name of a chart's release. By default the instance's."""
    revision: int = 1
    """Of the release. The first is an install, and any other an upgrade."""
    optional_values: tuple[str, ...] = ()
    """Dotted paths in the values that are ours, and are left out if the schema refuses them."""
    kind: str = ""
    """Neither a kind nor a namespace can take all the capacity, however slow it is."""
    shows_values: bool = False
    """Whether an error may quote values, as it may on the terminal of whoever gave them."""


@dataclass(frozen=True, kw_only=True)
class Rendered:
    objects: list[Object]
    hooks: list[Object] = field(default_factory=list)
    """Helm's, with their annotations. Test hooks are left out."""
    crds: list[Object] = field(default_factory=list)
    """Helm 2's `crd-install` hooks. With no `cluster`, also what `Engines.crds` gives."""
    record: Object | None = None
    """What Helm would store of the release, as the JSON in its Secret."""
