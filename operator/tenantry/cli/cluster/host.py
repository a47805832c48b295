"""The three flags with which every `tenantry cluster` command finds its host and namespace."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any, TypeVar

from tenantry.cli.terminal.options import Context, Kubeconfig, Namespace
from tenantry.kube.objects import Key

if TYPE_CHECKING:
    from tenantry.tenants.client.operations import TenantOperations
    from tenantry.tenants.client.tenants import Tenants

T = TypeVar("T")


@dataclass(frozen=True)
class Host:
    namespace: Namespace = None
    kubeconfig: Kubeconfig = None
    context: Context = None

    def command(self, verb: str, tenant: Key) -> str:
        """What to type next, for the same host."""
        words = ["tenantry", "cluster", verb, tenant.name, "-n", tenant.namespace]
        words += ["--kubeconfig", self.kubeconfig] if self.kubeconfig else []
        return shlex.join(words + (["--context", self.context] if self.context else []))

    def run(self, action: Callable[["Tenants"], Awaitable[T]]) -> T:
        from tenantry.tenants.client.tenants import open_tenants

        async def run() -> T:
            say = partial(print, file=sys.stderr)
            async with open_tenants(self.namespace, self.kubeconfig, self.context, say) as tenants:
                return await action(tenants)

        return asyncio.run(run())

    def ask(
        self,
        name: str,
        patience: float | None,
        action: Callable[["TenantOperations"], Awaitable[T]],
    ) -> T:
        from tenantry.tenants.client.operations import TenantOperations

        return self.run(lambda tenants: action(TenantOperations(tenants, name, patience)))


def with_host(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the flags of a Host in place of the command's first parameter."""
    flags: dict[str, Parameter] = dict(signature(Host).parameters)

    def run(**given: Any) -> None:
        command(Host(*map(given.pop, flags)), **given)

    own = list(signature(command).parameters.values())[1:]
    vars(update_wrapper(run, command))["__signature__"] = Signature([*own, *flags.values()])
    return run
