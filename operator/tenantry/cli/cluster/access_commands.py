"""`tenantry cluster`: the commands that let people into a tenant, and shut them out."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tenantry.cli.cluster.commands import Name
from tenantry.cli.cluster.host import Host, with_host
from tenantry.cli.terminal.options import Timeout, seconds_of

if TYPE_CHECKING:
    from tenantry.tenants.client.tenants import Tenants

app = typer.Typer()


@app.command()
@with_host
def connect(
    host: Host,
    name: Name,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="By default, your shell.")
    ] = None,
    timeout: Timeout = "5m",
) -> None:
    """Run a command or a shell as a tenant's administrator, from wherever the host is reached.

    A tenant that sleeps is woken.
    """
    # Or a flag that is meant for the command, such as -n, would choose another tenant.
    if command and command != sys.argv[[*sys.argv, "--"].index("--") + 1 :][: len(command)]:
        raise typer.BadParameter(f"put -- before the command: connect {name} -- {command[0]} ...")
    patience = seconds_of(timeout)

    async def run(tenants: "Tenants") -> int:
        from tenantry.cli.cluster.session import Session
        from tenantry.clusters.forward import forwarded
        from tenantry.tenants.client.operations import TenantOperations

        with Session() as session:
            tenant = await TenantOperations(tenants, name, patience).serving()
            admin = await tenants.kubeconfig(tenant)
            async with forwarded(tenants.client, tenant, admin, tenants.say) as kubeconfig:
                if not command:
                    tenants.say(
                        f"In this shell, kubectl talks to tenant {tenant.key}. `exit` ends it."
                    )
                await session.run(command or [os.environ.get("SHELL") or "sh"], kubeconfig)
        return session.status

    raise typer.Exit(host.run(run))


@app.command("kubeconfig")
@with_host
def print_kubeconfig(
    host: Host,
    name: Name,
    user: Annotated[
        str | None, typer.Option(help="For this user, with no rights of its own.")
    ] = None,
    group: Annotated[list[str] | None, typer.Option(help="One more group of that user.")] = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long that works. By default 8h.")
    ] = None,
    irrevocable: Annotated[
        bool, typer.Option("--irrevocable", help="For a client that ignores a kubeconfig's `as`.")
    ] = False,
) -> None:
    """Print the kubeconfig of a tenant's administrator, or a short-lived one for a user."""
    if user is None and (group or ttl or irrevocable):
        raise typer.BadParameter("--group, --ttl and --irrevocable need --user")
    seconds = seconds_of(ttl or "8h", "--ttl")

    async def fetch(tenants: "Tenants") -> bytes:
        from tenantry.clusters.forward import why_kubectl_fails

        content = None
        if user is not None:
            from tenantry.tenants.client.users import user_kubeconfig

            content = await user_kubeconfig(
                tenants, name, user, group or [], seconds, revocable=not irrevocable
            )
        admin = await tenants.kubeconfig(tenant := await tenants.get(name))
        if obstacle := await why_kubectl_fails(tenant, admin):
            tenants.say(
                f"warning: {obstacle}. From here, use: {host.command('connect', tenant.key)}"
            )
        return content or admin

    sys.stdout.buffer.write(host.run(fetch))


@app.command()
@with_host
def join_command(
    host: Host,
    name: Name,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="How long its token works.")] = "1h",
) -> None:
    """Print the `kubeadm join` line for a tenant with its own nodes."""
    seconds = seconds_of(ttl, "--ttl")

    async def make(tenants: "Tenants") -> str:
        from tenantry.tenants.client import join

        line = await join.join_command(tenants, name, seconds)
        if obstacle := join.why_only_inside(await tenants.get(name)):
            tenants.say(f"warning: {obstacle}")
        return line

    print(host.run(make))


@app.command()
@with_host
def revoke(
    host: Host,
    name: Name,
    user: Annotated[str, typer.Option(help="As it was given to `kubeconfig --user`.")],
) -> None:
    """End all of one user's kubeconfigs for a tenant."""
    from tenantry.tenants.client import users

    count = host.run(lambda tenants: users.revoke(tenants, name, user))
    print(f"Revoked {count} kubeconfig{'s' * (count != 1)} of {user} for tenant {name}.")
