"""How child code reports a problem that the user can fix."""


class Refusal(Exception):
    """The parent raises this message as a GraphError."""
