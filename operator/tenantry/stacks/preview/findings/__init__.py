"""What every preview finds out first, and the forms in which it may be shown."""
