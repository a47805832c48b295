"""`tenantry stack init`: its flags. What it needs is imported only when it runs."""

import asyncio
import re
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.terminal.options import OPERATOR_NAMESPACE, OperatorNamespace
from tenantry.cli.terminal.output import as_yaml, print_note
from tenantry.kube.objects import Object, secret_data

_GIT = re.compile(r"(https?|ssh|git)://.*|[\w.+-]+@[\w.-]+:.*")
_SOURCE = (
    "A folder with a chart, a kustomization, Jinja2 templates or plain manifests; a git"
    " repository's address; a chart's oci:// address; or with --repo, a chart's name."
)


class Engine(StrEnum):
    JINJA2 = "jinja2"
    HELM = "helm"
    HELM2 = "helm2"
    KUSTOMIZE = "kustomize"
    YAML = "yaml"


def init(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    *,
    repo: Annotated[str | None, typer.Option(metavar="URL", help="The chart's repository.")] = None,
    version: Annotated[
        str | None, typer.Option(help="The chart's, or a range. By default today's newest.")
    ] = None,
    ref: Annotated[
        str | None, typer.Option(help="A branch, tag or commit of git. By default today's HEAD.")
    ] = None,
    directory: Annotated[str, typer.Option(help="Where in the source the templates are.")] = "",
    secret: Annotated[
        str | None, typer.Option(metavar="FILE", help="A Secret with the source's credentials.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Reach the registry over plain HTTP.")
    ] = False,
    kind: Annotated[
        str | None, typer.Option(help="By default, from the chart's or the folder's name.")
    ] = None,
    plural: Annotated[str | None, typer.Option(help="By default, the English one.")] = None,
    group: Annotated[str, typer.Option(help="The kind's API group.")] = "example.com",
    engine: Annotated[Engine | None, typer.Option(help="By default, from the files.")] = None,
    into_tenant: Annotated[
        bool, typer.Option("--into-tenant", help="Instances go into the tenant that they name.")
    ] = False,
    values: Annotated[
        list[str] | None,
        typer.Option("--values", "-f", metavar="FILE", help="Values that need rights too."),
    ] = None,
    api_versions: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP/VERSION", help="An API that your cluster serves."),
    ] = None,
    config_map: Annotated[
        str | None, typer.Option(help="Name this ConfigMap as the source, and print no file.")
    ] = None,
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
) -> None:
    """Print all that has to be applied to make a kind of a chart or of other templates."""
    from tenantry.cli.terminal.files import print_manifests
    from tenantry.stacks.scaffold.configuration import Options, scaffold
    from tenantry.stacks.scaffold.origin import Origin, fetch

    remote = _remote(source, repo, version, ref)
    for flag, is_misplaced in (
        ("--version", version and "chart" not in remote),
        ("--ref", ref and "git" not in remote),
        ("--secret", secret and not remote),
        ("--insecure", insecure and "chart" not in remote),
        ("--config-map", config_map and remote),
    ):
        if is_misplaced:
            raise typer.BadParameter("it does not go with this kind of source", param_hint=flag)
    login = _secret_in(secret) if secret else None
    remote |= {"secretName": login["metadata"]["name"]} if login else {}
    remote |= {"insecure": True} if insecure else {}
    options = Options(
        kind=kind,
        plural=plural,
        group=group,
        namespace=operator_namespace,
        config_map=config_map,
        into_tenant=into_tenant,
        values=[_values_in(file) for file in values or ()],
        api_versions=[name for given in api_versions or () for name in given.split(",")],
    )

    async def run(cache: Path) -> None:
        root, pinned = Path(source), None
        if remote:
            root, pinned = await fetch(remote, secret_data(login or {}), cache)
        origin = Origin.of(root, directory, engine and engine.value, pinned)
        documents, notes = await scaffold(origin, options)
        texts = (
            f"# {comment}\n" * bool(comment) + as_yaml(obj, words_inline=True)
            for comment, obj in documents
        )
        print_manifests("---\n".join(texts))
        if login:
            notes.append(f"Apply {secret} too, in the namespace {operator_namespace}.")
        for note in notes:
            print_note(note)

    with tempfile.TemporaryDirectory(prefix="tenantry-sources-") as cache:
        asyncio.run(run(Path(cache)))


def _remote(source: str, repo: str | None, version: str | None, ref: str | None) -> Object:
    """As a configuration's `source`. Empty for a folder."""
    if not repo and source.startswith("oci://"):
        repo, _, name = source.rstrip("/").rpartition("/")
        source, _, tag = name.partition(":")
        if tag and version and tag != version:
            raise typer.BadParameter(f"the address says {tag}", param_hint="--version")
        version = version or tag.replace("_", "+")
    if repo:
        return {"chart": {"repo": repo, "name": source} | ({"version": version} if version else {})}
    if Path(source).is_dir():
        return {}
    if source.endswith((".tgz", ".tar.gz")):
        message = "unpack the archive and give its folder, or give the chart's name and --repo"
        raise typer.BadParameter(message, param_hint="SOURCE")
    if _GIT.fullmatch(source):
        return {"git": {"url": source} | ({"ref": ref} if ref else {})}
    message = f"{source!r} is no folder and no address; a chart's name needs --repo"
    raise typer.BadParameter(message, param_hint="SOURCE")


def _values_in(file: str) -> Object:
    from tenantry.cli.terminal.files import read_documents

    documents = [document for document in read_documents(file) if document is not None]
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise typer.BadParameter(f"{file} must hold one map", param_hint="--values")
    return dict(*documents)


def _secret_in(file: str) -> Object:
    from tenantry.cli.terminal.files import objects_at
    from tenantry.kube.kinds import SECRETS
    from tenantry.kube.objects import Key
    from tenantry.stacks.preview.files import Files

    given = objects_at(file)
    if [obj["kind"] for _, obj in given] != [SECRETS.kind]:
        raise typer.BadParameter(f"{file} must hold one Secret", param_hint="--secret")
    return Files.of(given).get(SECRETS, Key("", Key.of(given[0][1]).name)) or {}
