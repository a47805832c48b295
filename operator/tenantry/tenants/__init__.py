"""Tenant clusters: the VirtualCluster and ClusterVersion reconcilers, and their provisioners."""
