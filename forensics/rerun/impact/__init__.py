"""What a change of code would do to recorded threads."""
