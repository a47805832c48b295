"""The StackConfiguration, which binds kinds to templates.

A stack's revisions are named by hashes of engines and sources as they were written, so take their
JSON from `wire()`, which adds no default.
"""

from typing import Annotated, ClassVar

from pydantic import Field

from tenantry.api.markers import NAME, REQUIRED, NonEmpty, RequiredStr, Rule, Schema
from tenantry.api.model import AGE, MESSAGE, READY, Kind, Model, Status, column
from tenantry.kube.objects import Object, Resource

CONFIGURATIONS = Resource(
    "stacks.crossplane.io/v1alpha1", "StackConfiguration", "stackconfigurations"
)
_ENGINES = Schema(enum=["jinja2", "helm", "helm2", "helm3", "kustomize", "yaml"])
_LABEL = Schema(pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", maxLength=63)
Duration = Annotated[str, Schema(pattern=r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$")]
_ONE_EVENT = Rule("size(self) == 1 && 'reconcile' in self", "the only event is reconcile")


class Binding(Model):
    from_: RequiredStr = Field("", alias="from")
    """A path in the instance."""
    to: RequiredStr = ""
    """A path in the object."""


class Overlay(Model):
    api_version: RequiredStr = ""
    """That object's API version."""
    kind: RequiredStr = ""
    """Its kind."""
    name: RequiredStr = ""
    """Its name in the base."""
    bindings: Annotated[list[Binding], REQUIRED] = []
    """The values to copy into it."""


class Kustomize(Model):
    kustomization: Object = {}
    """What the generated overlay starts from."""
    overlays: list[Overlay] = []
    """Each becomes a patch to one object of the base."""
    keep_names: bool = False
    """Give names no prefix. An instance keeps the choice with which it was first applied."""


class Engine(Model):
    type: Annotated[RequiredStr, _ENGINES] = ""
    """What renders the templates."""
    kustomize: Kustomize | None = None
    """For the engine kustomize."""


class _WithEngine(Model):
    engine: Engine | None = None
    """A hook uses its own engine, or else its kind's, or else this one."""


class ConfigMapSource(Model):
    name: str
    """Its name."""


class GitSource(Model):
    url: str
    """Its address, without a password."""
    ref: str | None = None
    """A tag, a branch or a commit. By default HEAD."""


class ChartSource(Model):
    repo: str
    """The repository's address, or oci://host/path."""
    name: str
    """The chart's name."""
    version: str | None = None
    """Exact, or a range. By default the newest release."""
    version_from: NonEmpty | None = None
    """A field, such as spec.version, in which an instance may choose a version of that range."""


class Source(Model):
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "[has(self.files), has(self.configMap), has(self.git), has(self.chart),"
            " has(self.image)].exists_one(set, set)",
            "must have exactly one of files, configMap, git, chart and image",
        ),
    )

    files: dict[str, str] | None = None
    """From each file's path to its text."""
    config_map: ConfigMapSource | None = None
    """A ConfigMap beside this configuration."""
    git: GitSource | None = None
    """A git repository."""
    chart: ChartSource | None = None
    """A Helm chart in a repository or a registry."""
    image: str | None = None
    """An image that holds the files under /.registry/."""
    secret_name: str | None = None
    """A Secret beside this configuration, with the credentials."""
    insecure: bool = False
    """Reach the registry over plain HTTP."""
    interval: Duration = "5m"
    """How often a remote source is checked. By default 5m."""


class StepSource(Source):
    # In a list of any length, the rule would pass the server's budget. The plan checks it.
    rules: ClassVar[tuple[Rule, ...]] = ()


class Target(Model):
    virtual_cluster_from: NonEmpty
    """The instance's field that names the tenant, such as spec.cluster."""
    namespace: Annotated[str | None, _LABEL] = None
    """In the tenant, for the release and for objects that name none. By default `default`."""
    namespace_from: NonEmpty | None = None
    """A field, such as spec.namespace, in which an instance may choose another."""


class ValuesReference(Model):
    kind: Annotated[str, Schema(enum=["Secret", "ConfigMap"])]
    """What it is."""
    name: NonEmpty
    """Its name in the instance's namespace, as Jinja2 over the instance."""
    values_key: NonEmpty = "values.yaml"
    """The key that is read. By default values.yaml."""
    target_path: NonEmpty | None = None
    """Where the key's text goes, such as auth.password. Without it, the text is YAML values."""
    optional: bool = False
    """Go on without it if the object or the key is missing."""


class Rendering(_WithEngine):
    """What a kind says for all its steps, and a step may say for itself."""

    target: Target | None = None
    """Applies the children into a tenant."""
    values: str | None = None
    """Jinja2 that gives the values. A chart then gets nothing else of the instance."""
    values_from: list[ValuesReference] | None = None
    """Secrets and ConfigMaps with more values. A later one wins, and `values` or the spec last."""


class Hook(Rendering):
    directory: RequiredStr = ""
    """Within the source. Empty means its root."""
    name: Annotated[str | None, _LABEL] = None
    """Makes it a step that later ones can wait for."""
    after: list[str] = []
    """Earlier steps. It waits for their health, reads their `children`, and is deleted first."""
    source: StepSource | None = None
    """In place of the configuration's."""


class HealthRule(Model):
    kind: NonEmpty
    """The children's kind, such as Cluster or Cluster.postgresql.cnpg.io."""
    condition: NonEmpty | None = None
    """The type of a condition that is True when such a child is healthy."""
    field: NonEmpty | None = None
    """A path in the child, such as status.phase. By itself, it only has to be filled in."""
    healthy: list[str] = []
    """The field's values that mean healthy."""
    same_as: NonEmpty | None = None
    """Another path, whose value the field has to have."""
    failed: list[str] = []
    """The field's values, or the condition's reasons, that mean that waiting is of no use."""


class Rollback(Model):
    after: Duration = "5m"
    """How long an upgrade may take to become healthy. By default 5m."""


class KindBehavior(Rendering):
    schema_: Object | None = Field(None, alias="schema")
    """The OpenAPI schema of spec. With it, the CRD is created."""
    plural: Annotated[str | None, _LABEL] = None
    """That CRD's plural. By default the kind in lower case, with an s, es or ies."""
    versions: list[Annotated[str, Schema(pattern="^v[a-z0-9]+$")]] = []
    """More versions for that CRD to serve, with the same schema."""
    hooks: Annotated[dict[str, list[Hook]], REQUIRED, Schema(maxProperties=10), _ONE_EVENT] = {}
    """Under the key reconcile, the directories to render."""
    outputs: dict[str, str] = {}
    """For each field of status.outputs, Jinja2 over the instance and its live `children`."""
    secret_outputs: dict[str, str] = {}
    """The same for each key of a Secret beside the instance. These may read Secrets."""
    columns: list[str] = []
    """The outputs that `kubectl get` shows."""
    health: list[HealthRule] = []
    """When a child of some kind is healthy, in place of the usual test."""
    rollback: Rollback | None = None
    """With it, a step whose upgrade fails goes back to what was last healthy."""
    upgrade_crds: bool = Field(False, alias="upgradeCRDs")
    """Also change the CRDs from a chart's crds/ that exist already."""


class Behaviors(_WithEngine):
    source: Annotated[Source, REQUIRED] = Field(default_factory=Source)
    """Where the templates are. Exactly one of files, configMap, git, chart and image."""
    crds: Annotated[dict[str, KindBehavior], Schema(maxProperties=100)] = {}
    """For each kind, under the key Kind.group/version, how it is rendered."""

    @property
    def sources(self) -> list[Source]:
        """With those of single steps."""
        hooks = (hook for kind in self.crds.values() for hook in kind.hooks.get("reconcile", ()))
        return [self.source, *(hook.source for hook in hooks if hook.source)]


class Rollout(Model):
    batch: Annotated[int | str, Schema(minimum=1, pattern="^([1-9][0-9]?%|100%|[1-9][0-9]{0,5})$")]
    """How many instances get a change at a time, such as 5 or 10%."""


class PolicyRule(Model):
    api_groups: list[str] = []
    """As in a Role."""
    resources: list[str] = []
    """As in a Role."""
    resource_names: list[str] = []
    """As in a Role."""
    non_resource_urls: list[str] = Field([], alias="nonResourceURLs")
    """As in a ClusterRole."""
    verbs: list[str]
    """As in a Role."""


class Grants(Model):
    policy_rules: list[PolicyRule] = Field([], alias="rules")
    """The most that the roles among the children may hold."""
    roles: list[Annotated[str, Schema(pattern="^(Cluster)?Role/.")]] = []
    """Other roles that may be bound, such as ClusterRole/view."""
    subjects: list[Annotated[str, Schema(pattern="^(User|Group|ServiceAccount/.+)/.")]] = []
    """Beside the namespace's own accounts: User/NAME, Group/NAME, ServiceAccount/NAMESPACE/NAME."""


class Account(Model):
    roles: list[NonEmpty] = []
    """ClusterRoles that the account gets in the instance's namespace."""
    cluster_roles: list[NonEmpty] = []
    """ClusterRoles that it gets everywhere. This and the next two need allowClusterScope."""
    namespaces: list[NonEmpty] = []
    """Other namespaces that children may be in. A * stands for any text."""
    cluster_grants: Grants = Field(default_factory=Grants)
    """What roles and bindings outside the instance's namespace may grant. By default nothing."""
    grants: Grants = Field(default_factory=Grants)
    """What those in it may grant. By default nothing."""


class StackConfigurationSpec(Model):
    account: Account | None = None
    """Apply as an account that the operator keeps for each instance."""
    service_account_name: Annotated[str | None, Schema(maxLength=253), NAME] = None
    """Apply as this account of each instance's namespace."""
    trust_instances: bool = False
    """Let a chart run with the operator's rights, whatever its values add."""
    allow_cluster_scope: bool = False
    """Let children be cluster-scoped, or in other namespaces."""
    allow_adoption: bool = False
    """Let an instance with tenantry.dev/adopt take over objects that have no owner at all."""
    rollout: Rollout | None = None
    """Without it, a change reaches all instances at once."""
    behaviors: Annotated[Behaviors, REQUIRED] = Field(default_factory=Behaviors)
    """What is rendered for which kind."""


class ServedKind(Model):
    name: str
    """The kind."""
    revision: str | None = None
    """What new instances are rendered from."""


class StackConfigurationStatus(Status):
    source_digest: str | None = None
    """What the source was last resolved to."""
    kinds: list[ServedKind] = []
    """The kinds being served. One with no revision is only being finalized."""


class StackConfiguration(Kind):
    """Binds kinds to templates. Each instance is rendered, applied and kept so."""

    resource = CONFIGURATIONS
    columns = (READY, AGE, MESSAGE, column("Source", ".status.sourceDigest", priority=1))

    spec: Annotated[StackConfigurationSpec, REQUIRED] = Field(
        default_factory=StackConfigurationSpec
    )
    """The templates, their kinds, and how far instances may reach."""
    status: StackConfigurationStatus = Field(default_factory=StackConfigurationStatus)
    """What the operator has found."""
