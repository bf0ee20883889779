"""Pure functions of one history."""
