"""`tenantry cluster`: the flags of each command."""

from typing import TYPE_CHECKING, Annotated

import typer

from tenantry.cli.cluster.host import Host, with_host
from tenantry.cli.terminal.options import (
    AllNamespaces,
    Output,
    Timeout,
    Wait,
    duration_field,
    seconds_of,
)
from tenantry.kube.objects import Key

if TYPE_CHECKING:
    from tenantry.tenants.client.tenants import Tenants


app = typer.Typer(no_args_is_help=True, help="Create, use, look after and delete tenant clusters.")

Name = Annotated[str, typer.Argument(help="The tenant's name.")]
TTL = Annotated[str | None, typer.Option(metavar="DURATION", help="Delete it after this long.")]


@app.command()
@with_host
def create(
    host: Host,
    name: Name,
    cluster_version: Annotated[str, typer.Option(help="The ClusterVersion to use.")] = "default",
    cluster_domain: Annotated[str | None, typer.Option(help="The tenant's DNS domain.")] = None,
    service_cidr: Annotated[str | None, typer.Option(help="Its range of Service IPs.")] = None,
    pod_cidr: Annotated[str | None, typer.Option(help="With own nodes, its pods' range.")] = None,
    pki_expire_days: Annotated[int | None, typer.Option(help="Its certificates' life.")] = None,
    extra_san: Annotated[
        list[str] | None, typer.Option(help="One more name or address for its certificate.")
    ] = None,
    ttl: TTL = None,
    sleep_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop it when it is idle this long.")
    ] = None,
    restore_from: Annotated[str | None, typer.Option(help="A snapshot to start from.")] = None,
    wait: Wait = True,
    timeout: Timeout = "5m",
    output_format: Output = None,
) -> None:
    """Create a tenant, and wait until it can be used."""
    fields = {
        "clusterVersionName": cluster_version,
        "clusterDomain": cluster_domain,
        "serviceCidr": service_cidr,
        "podCidr": pod_cidr,
        "pkiExpireDays": pki_expire_days,
        "extraSANs": extra_san,
        "ttl": duration_field(ttl, "--ttl"),
        "sleepAfter": duration_field(sleep_after, "--sleep-after"),
        "restoreFrom": restore_from,
    }
    spec = {field: value for field, value in fields.items() if value is not None}
    patience = patience_of(wait, timeout)
    tenant = host.run(lambda tenants: tenants.create(name, spec, patience))
    if output_format:
        from tenantry.cli.cluster.tables import print_tenant

        print_tenant(tenant, output_format)
    elif wait:
        print(f"Tenant {name} is Ready. To use it:")
        print(f"  {host.command('connect', Key.of(tenant))}")
    else:
        print(f"Tenant {name} is being created.")


@app.command("list")
@with_host
def list_tenants(
    host: Host, all_namespaces: AllNamespaces = False, output_format: Output = None
) -> None:
    """List tenants."""
    from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
    from tenantry.cli.cluster.tables import print_tenants

    listed = host.run(lambda tenants: tenants.list(VIRTUAL_CLUSTERS, all_namespaces))
    print_tenants(listed, output_format, with_namespace=all_namespaces)


@app.command()
@with_host
def delete(host: Host, name: Name, wait: Wait = True, timeout: Timeout = "5m") -> None:
    """Delete a tenant with all its data, and wait until it has gone."""
    patience = patience_of(wait, timeout)

    async def remove(tenants: "Tenants") -> None:
        await tenants.delete(await tenants.get(name), patience)

    host.run(remove)
    print(f"Tenant {name} is {'deleted' if wait else 'being deleted'}.")


def patience_of(wait: bool, timeout: str) -> float | None:
    seconds = seconds_of(timeout)
    return seconds if wait else None
