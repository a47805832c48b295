"""The command tree, and the one place where an error becomes a line and an exit status.

The modules that declare commands import what does the work only when a command runs.
"""

import asyncio
import gc
import logging
import sys
from typing import Annotated, NoReturn

import typer

from tenantry.cli import dev
from tenantry.cli.cluster import access_commands, lifecycle_commands
from tenantry.cli.cluster import commands as cluster
from tenantry.cli.kubevirt import commands as kubevirt
from tenantry.cli.stack import commands as stack
from tenantry.cli.terminal.options import OPERATOR_NAMESPACE, Context, Kubeconfig, OperatorNamespace
from tenantry.kube.problems import Problem

_MAY_LEAD = ("-n", "--namespace", "--context", "--kubeconfig")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
cluster.app.add_typer(access_commands.app)
cluster.app.add_typer(lifecycle_commands.app)
app.add_typer(cluster.app, name="cluster")
app.add_typer(dev.app, name="dev")
app.add_typer(kubevirt.app, name="kubevirt")
app.add_typer(stack.app, name="stack")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tenantry {version('tenantry')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Hand out tenant Kubernetes clusters."""


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def run(context: typer.Context) -> None:
    """Run the operator."""
    from tenantry.cli.run import run_operator

    run_operator(context.args)


@app.command()
def status(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only the objects in this namespace.")
    ] = None,
    by_replica: Annotated[
        bool, typer.Option("--by-replica", help="List which replica has each tenant and instance.")
    ] = False,
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the operator, and whatever is not Ready.

    Exits with 1 if something is amiss, and with 2 if it cannot tell.
    """
    from tenantry.cli.status.report import print_status

    try:
        verdict = asyncio.run(
            print_status(namespace, operator_namespace, kubeconfig, context, by_replica=by_replica)
        )
    except Problem as problem:
        _fail(str(problem), 2)
    raise typer.Exit(verdict)


@app.command("hand-over")
def hand_over(
    namespace: Annotated[str, typer.Argument(help="The namespace as it exists now.")],
    kept_for: Annotated[
        str,
        typer.Option("--from", metavar="UID", help="The earlier one's, as the refusal gives it."),
    ],
    operator_namespace: OperatorNamespace = OPERATOR_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let a namespace have what was kept for an earlier one of its name. For administrators."""
    from tenantry.cli.handover import allow

    asyncio.run(allow(namespace, kept_for, operator_namespace, kubeconfig, context))


def main() -> None:
    # At the default of 700, a third of the operator's start goes into collecting nothing.
    gc.set_threshold(20_000)
    # Or libraries' warnings would repeat, in their own words, what our one line says.
    logging.lastResort = logging.NullHandler()
    try:
        sys.exit(app(_flags_last(sys.argv[1:]), prog_name="tenantry", standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except (Problem, OSError) as error:
        _fail(str(error), 1)
    except Exception as error:
        # typer and click each have a class of usage errors, with this method in common.
        if not hasattr(error, "format_message"):
            raise
        if type(error).__name__ == "NoArgsIsHelpError":
            sys.exit(error.format_message())
        _fail(error.format_message(), 2)


def _flags_last(arguments: list[str]) -> list[str]:
    """As with kubectl, the flags that choose a cluster and a namespace may come first."""
    leading: list[str] = []
    while arguments and arguments[0].partition("=")[0] in _MAY_LEAD:
        length = 1 if "=" in arguments[0] else 2
        leading, arguments = leading + arguments[:length], arguments[length:]
    is_command_given = arguments[:2] == ["cluster", "connect"] and "--" in arguments
    end = arguments.index("--") if is_command_given else len(arguments)
    return arguments[:end] + leading + arguments[end:]


def _fail(message: str, status: int) -> NoReturn:
    print("error:", *message.split(), file=sys.stderr)
    sys.exit(status)
