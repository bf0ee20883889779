"""The size review: what each field costs, and what would cost less."""
