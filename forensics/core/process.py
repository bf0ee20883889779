"""Whose process this is."""

is_the_command = False
"""False in a program that uses the library, which may hold connections and locks that we know nothing of."""
