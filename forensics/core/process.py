"""Whose code runs in this process."""

is_all_ours = False
"""True in the command, until it loads a team's checks. Other code may hold connections and locks that we cannot see."""
