"""`tenantry stack init`: its flags. What it needs is imported only when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.terminal.options import OPERATOR_NAMESPACE, OperatorNamespace
from tenantry.cli.terminal.output import as_yaml, print_note


class Engine(StrEnum):
    JINJA2 = "jinja2"
    HELM = "helm"
    HELM2 = "helm2"
    KUSTOMIZE = "kustomize"
    YAML = "yaml"


def init(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="A chart, a kustomization, Jinja2 templates or plain manifests.",
        ),
    ],
    kind: Annotated[
        str | None, typer.Option(help="By default, from the chart's or the folder's name.")
    ] = None,
    group: Annotated[str, typer.Option(help="The kind's API group.")] = "example.com",
    engine: Annotated[Engine | None, typer.Option(help="By default, from the files.")] = None,
    config_map: Annotated[
        str | None, typer.Option(help="Name this ConfigMap as the source, and inline no file.")
    ] = None,
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
) -> None:
    """Print a StackConfiguration that is made from a folder."""
    from tenantry.cli.terminal.files import print_manifests
    from tenantry.stacks.scaffold.configuration import scaffold

    configuration, notes = scaffold(
        folder,
        kind=kind,
        group=group,
        engine=engine and engine.value,
        config_map=config_map,
        namespace=operator_namespace,
    )
    print_manifests(as_yaml(configuration))
    for note in notes:
        print_note(note)
