"""What `kinds/pods.py` needs: the host's pod for a tenant's, its admission, and its status."""
