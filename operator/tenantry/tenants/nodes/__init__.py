"""Tenants with their own nodes."""
