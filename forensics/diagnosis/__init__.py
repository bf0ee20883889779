"""What a check is made of. Nothing here names a check."""
