"""What the kinds for networking need beside their own files."""
