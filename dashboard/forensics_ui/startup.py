"""What the operator chose when starting the server."""

import argparse
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

import streamlit as st

from forensics.core.errors import ConfigError
from forensics.core.hosts import is_loopback


@dataclass(frozen=True)
class Startup:
    sources: tuple[str, ...]
    shared: bool
    may_replay: bool
    may_reveal: bool
    graph: str | None
    baseline: str | None
    baseline_ref: str | None
    python: str | None
    contract: str | None
    settings: str | None

    @property
    def may_name_code(self) -> bool:
        """Naming a graph runs it on the server, so a shared server that was given one keeps to it."""
        return self.may_replay and not (self.shared and self.graph)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would quote the arguments, and one may hold a password.
        raise ConfigError(f"The dashboard was started with options that it does not know. {self.format_usage()}")


def startup() -> Startup:
    return _parse(tuple(sys.argv[1:]), st.get_option("server.address"))


@lru_cache(maxsize=1)
def _parse(arguments: tuple[str, ...], address: str | None) -> Startup:
    parser = _Parser(prog="streamlit run app.py --", add_help=False, allow_abbrev=False)
    parser.add_argument("sources", nargs="*", metavar="SOURCE")
    for flag in ("--shared", "--allow-replay", "--allow-reveal"):
        parser.add_argument(flag, action="store_true")
    for option in ("--graph", "--baseline", "--baseline-ref", "--python", "--contract", "--settings"):
        parser.add_argument(option)
    given = vars(parser.parse_intermixed_args(arguments))
    shared = given.pop("shared") or not is_loopback(address)
    return Startup(
        sources=tuple(given.pop("sources")),
        shared=shared,
        may_replay=given.pop("allow_replay") or not shared,
        may_reveal=given.pop("allow_reveal") or not shared,
        **given,
    )
