"""Stacks: a StackConfiguration binds a kind to templates, and each instance is kept rendered."""
