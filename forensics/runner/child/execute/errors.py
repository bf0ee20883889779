"""Raises a recorded error again, as its own class, so that the agent's handlers and retry policies meet it."""

import ast
import contextlib
import re
from typing import Any


def recorded_error(text: str, package: str = "") -> Exception:
    """`text` is the stored repr. Of several loaded classes with its name, one from `package` is taken.

    None of the class's own code runs. Where no such class is loaded, a RuntimeError stands in.
    """
    name, _, rest = text.partition("(")
    classes = [kind for kind in _subclasses(Exception) if kind.__name__ == name and kind.__module__ != __name__]
    base = max(classes, key=lambda kind: kind.__module__.partition(".")[0] in package, default=RuntimeError)
    message = rest.removesuffix(")")
    with contextlib.suppress(ValueError, SyntaxError):
        message = str(ast.literal_eval(message))
    fields: dict[str, Any] = {"__repr__": lambda self: text, "__str__": lambda self: message, "__module__": __name__}
    fields |= {"__init__": Exception.__init__, "message": message, "body": None, "code": None}
    if status := re.search(r"Error code: (\d{3})", message):  # as OpenAI's and Anthropic's clients word it
        fields["status_code"] = int(status[1])
    try:
        return type(name, (base,), fields)(message)
    except TypeError:  # a class that takes no subclasses, or that cannot be made without its own arguments
        return type(name, (RuntimeError,), fields)(message)


def _subclasses(kind: type) -> list[type]:
    direct: list[type] = type.__subclasses__(kind)
    return [kind, *(one for below in direct for one in _subclasses(below))]
