"""Finds the user's graph and imports it."""
