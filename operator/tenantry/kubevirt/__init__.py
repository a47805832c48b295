"""Installs, upgrades and removes KubeVirt, in place of virt-operator."""
