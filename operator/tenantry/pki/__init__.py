"""Authorities, leaves, their renewal, and kubeconfigs. Nothing here does I/O."""
