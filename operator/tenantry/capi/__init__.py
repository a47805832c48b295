"""Cluster API: a VirtualCluster can stand for a Cluster, or be the control plane of one."""
