"""What `kinds/custom.py` needs to offer a kind of the host in tenants."""
