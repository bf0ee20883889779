"""What is handed to other people: the size review and incident packets."""
