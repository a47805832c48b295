"""What a scenario is, how it declares a difference, and how its two outcomes are judged."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.parity.side import Refusal


@dataclass(frozen=True)
class Outcome:
    seen: dict | None
    error: Exception | None
    warnings: frozenset[str]

    def replacing(self, old, new):
        """Wherever a whole value is `old`."""

        def swap(value):
            if isinstance(value, dict):
                return {key: swap(each) for key, each in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(map(swap, value))
            return new if value == old else value

        return replace(self, seen=swap(self.seen))


@dataclass(frozen=True)
class Same:
    def judge(self, host, tenant):
        assert _seen(tenant) == host.seen
        assert tenant.warnings == host.warnings


@dataclass(frozen=True)
class Refused:
    """The tenant's API server refuses a request, and names the cause."""

    says: str

    def judge(self, host, tenant):
        if not isinstance(tenant.error, Refusal):
            raise AssertionError(f"the tenant refuses nothing: {tenant}") from tenant.error
        assert tenant.error.code in (400, 403, 422), tenant.error
        assert self.says in tenant.error.message


@dataclass(frozen=True)
class Warned:
    """A reply of the tenant's has a warning. All is the same but for what it is `about`."""

    says: str
    about: tuple[str, ...] = ()

    def judge(self, host, tenant):
        assert any(self.says in text for text in tenant.warnings - host.warnings), tenant
        assert _seen(tenant) | {name: host.seen[name] for name in self.about} == host.seen


@dataclass(frozen=True)
class Shown:
    """The tenant adds something, which the reply itself holds. All else is the same."""

    instead: dict

    def judge(self, host, tenant):
        assert _seen(tenant) == host.seen | self.instead != host.seen
        assert tenant.warnings == host.warnings


def _seen(tenant):
    if tenant.error:
        raise AssertionError(f"in the tenant: {tenant.error}") from tenant.error
    return tenant.seen


@dataclass(frozen=True)
class Scenario:
    play: Callable
    in_a_tenant: Same | Refused | Warned | Shown = field(default_factory=Same)
    slow: bool = False
    """It waits for one of Kubernetes' timers, so it starts first."""
    alone: bool = False
    """It would disturb others, so it runs after them."""

    @property
    def name(self):
        return self.play.__name__

    @property
    def area(self):
        return self.play.__module__.rpartition(".")[2]

    def without_difference(self):
        """As it has to be in a tenant with its own nodes."""
        return replace(self, in_a_tenant=Same())

    def run(self, side):
        seen = error = None
        try:
            with side:
                seen = self.play(side)
        except Exception as raised:
            error = raised
        return Outcome(seen, error, frozenset(side.warnings))

    def judge(self, host, tenant):
        if host.error:
            raise AssertionError(f"on the host: {host.error}") from host.error
        # Two clusters that both show nothing, or both break a relation, would be equal too.
        assert host.seen and all(host.seen.values()), f"the host shows too little: {host.seen}"
        self.in_a_tenant.judge(host, tenant)


def scenario(*difference, **options):
    """For a function of a `Side` that returns what a user sees, as a dict of true values."""
    return lambda play: Scenario(play, *difference, **options)


def all_scenarios():
    files = pkgutil.iter_modules([str(Path(__file__).with_name("scenarios"))])
    modules = [importlib.import_module(f"tests.parity.scenarios.{file.name}") for file in files]
    return [found for m in modules for found in vars(m).values() if isinstance(found, Scenario)]
