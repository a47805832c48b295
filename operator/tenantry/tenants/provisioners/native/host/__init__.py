"""What differs from one host to the next, and how a control plane fits in."""
