"""Talking to Kubernetes: client, discovery, informer, work queue, conditions and YAML."""

from tenantry.kube.objects import Key, Resource
from tenantry.kube.problems import NeedsChange, NotYet, Transient

__all__ = ["Key", "NeedsChange", "NotYet", "Resource", "Transient"]
