"""The size review as tables, HTML and CSV."""
