"""Snapshots of tenants: taking them, keeping them, and restoring from them."""
