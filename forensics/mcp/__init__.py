"""A Model Context Protocol server, through which a coding assistant reads findings and tests a fix."""
