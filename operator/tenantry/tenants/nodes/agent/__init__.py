"""What runs on each of a tenant's own nodes: its end of the tunnel, and the delivery of a CA."""
