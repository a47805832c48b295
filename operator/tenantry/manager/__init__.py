"""Runs controllers: their registry and context, the initializer, and the HTTP endpoints."""

from tenantry.manager.context import ControllerContext
from tenantry.manager.registry import Controller

__all__ = ["Controller", "ControllerContext"]
