"""Tenants with nodes of their own: joining them, certifying them and reaching them."""
