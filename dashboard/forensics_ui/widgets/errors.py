"""The one place where errors become part of a page."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from forensics.core.errors import CancelledError, ForensicsError, NotFoundError
from forensics.privacy.masker import mask
from forensics.sources import SeveralDatabasesError
from forensics_ui import links
from forensics_ui.loaders.catalogue import catalogue
from forensics_ui.markup import Child, el, heading, link, prose, table
from forensics_ui.widgets.surface import show

_log = logging.getLogger(__name__)


@contextmanager
def errors_shown(key: str) -> Iterator[None]:
    try:
        yield
    except SeveralDatabasesError as error:
        rows = [[link(links.to(links.HOME, source=catalogue().add(str(path))), path.name)] for path in error.databases]
        show(f"{key}-error", heading("Choose a database", "That folder holds several."), table(["Database"], rows))
    except Exception as error:
        show(f"{key}-error", problem(error))


def problem(error: Exception, *ways_on: Child, title: str = "That did not work") -> Child:
    if isinstance(error, CancelledError):
        title, text = "Cancelled", str(error)
    elif isinstance(error, NotFoundError):
        title, text = "Not found", mask(str(error))
    elif isinstance(error, ForensicsError):
        text = mask(str(error))
    else:
        said = mask(repr(error))[:300]
        # A traceback may quote state, so even the log gets one only on request.
        _log.error("A page failed: %s", said, exc_info=error if os.environ.get("FORENSICS_DEBUG") else None)
        title, text = "A fault of ours", f"{said}. With FORENSICS_DEBUG=1, the server's log has the traceback."
    first, _, rest = text.partition("\n")
    tone = "orange" if isinstance(error, NotFoundError | CancelledError) else "red"
    details = el("pre", rest) if rest.strip() else None
    return el(f".banner.{tone}", el("h3.ink", title), el("p", prose(first)), details, *ways_on, role="alert")
