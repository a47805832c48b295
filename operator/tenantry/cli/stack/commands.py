"""`tenantry stack`: the flags of each command. What it needs is imported only when it runs."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.stack.init import init
from tenantry.cli.terminal.options import (
    OPERATOR_NAMESPACE,
    Context,
    Kubeconfig,
    Namespace,
    OperatorNamespace,
)
from tenantry.cli.terminal.output import print_note
from tenantry.kube.problems import Problem

app = typer.Typer(no_args_is_help=True, help="Write, try out and inspect stacks.")


_FILES = "Configurations and instances: a file, a folder, or - for standard input."

Paths = Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help=_FILES)]
Filenames = Annotated[
    list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help="The same as FILE.")
]


@app.command()
def render(
    paths: Paths = None,
    filenames: Filenames = None,
    source: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="A folder to use in place of the stack's source."
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For instances that name none.")
    ] = "default",
) -> None:
    """Print the objects that instances render to. Needs no cluster."""
    from tenantry.cli.stack.offline import print_rendered, read_files

    asyncio.run(print_rendered(read_files(_given(paths, filenames)), namespace, source))


@app.command()
def diff(
    paths: Paths = None,
    filenames: Filenames = None,
    namespace: Namespace = None,
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what applying the files would change. Exits with 1 for a change, 2 for an error."""
    from tenantry.cli.stack.offline import read_files
    from tenantry.cli.stack.online import print_diff

    try:
        files = read_files(_given(paths, filenames))
        status = asyncio.run(print_diff(files, namespace, operator_namespace, kubeconfig, context))
    except BrokenPipeError:
        raise  # As with `| head`, which typer ends quietly.
    except (Problem, OSError) as error:
        print_note(f"error: {error}")
        status = 2
    raise typer.Exit(status)


@app.command()
def tree(
    kind: Annotated[str, typer.Argument(metavar="KIND[/NAME]", help="Such as webapp/hello.")],
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="If not after a slash.")
    ] = None,
    namespace: Namespace = None,
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show an instance's objects, and theirs, with their health."""
    from tenantry.cli.stack.online import print_tree

    words = [*kind.split("/"), *([name] if name else [])]
    if len(words) != 2 or not all(words):
        raise typer.BadParameter("name one object, as KIND/NAME or KIND NAME")
    asyncio.run(print_tree(words[0], words[1], namespace, operator_namespace, kubeconfig, context))


app.command()(init)


def _given(paths: list[str] | None, filenames: list[str] | None) -> list[str]:
    if not (given := [*(filenames or ()), *(paths or ())]):
        raise typer.BadParameter("name at least one file, or - for standard input")
    return given
