"""Turns templates into objects and flags."""
