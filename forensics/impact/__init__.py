"""What a change of code, or of state, would do to recorded threads."""
