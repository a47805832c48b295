"""What lets every replica answer every tenant: one address, and a way to ask each other."""
