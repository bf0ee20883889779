"""The errors we expect. Each message names the cause and the cure, in plain text, without passwords."""


class ForensicsError(Exception):
    """The request could not be carried out."""


class SourceError(ForensicsError):
    """The source cannot be opened or read."""


class NotFoundError(ForensicsError):
    """The source has no such thread, checkpoint or finding."""


class ConfigError(ForensicsError):
    """A settings file, contract or option is not valid."""


class GraphError(ForensicsError):
    """The user's graph cannot be loaded or run."""

    running: str | None = None  # the node or tool that was running when its process hung or died
    is_the_candidates = False  # the old code had just got through the same thread


class GraphTimeoutError(GraphError):
    """The user's graph did not load or finish in the time allowed."""


class CancelledError(ForensicsError):
    """The caller stopped the work."""
