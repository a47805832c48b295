"""The one applier: server-side apply in stages, with an inventory, pruning and drift detection."""
