"""Runs the pods of tenants on the host, with what they need, and reports back."""
