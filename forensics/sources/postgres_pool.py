"""Keeps a reader's idle Postgres connection for its next query."""

import os
import threading
import weakref
from functools import lru_cache
from typing import Any

from psycopg.pq import TransactionStatus

from forensics.sources.postgres_tables import Connection

_IDLE_SECONDS = 10  # so that a dashboard, a notebook or a Dask worker does not hold one of the server's slots


class Pool:
    """Every copy that one process unpickles is the same pool, so a worker needs one connection for all its batches."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name or os.urandom(8).hex()
        self._idle: dict[Connection, threading.Timer] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close_all, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pool_named, (self._name,)

    def take(self) -> Connection | None:
        with self._lock:
            if not self._idle:
                return None
            connection, timer = self._idle.popitem()
        timer.cancel()
        return connection

    def give_back(self, connection: Connection) -> None:
        if connection.info.transaction_status != TransactionStatus.IDLE:  # it is broken, or was left in mid-query
            connection.close()
            return
        timer = threading.Timer(_IDLE_SECONDS, _expire, (self._idle, self._lock, connection))
        timer.daemon = True
        with self._lock:
            self._idle[connection] = timer
            timer.start()


@lru_cache(maxsize=8)
def _pool_named(name: str) -> Pool:
    return Pool(name)


def _expire(idle: dict[Connection, threading.Timer], lock: threading.Lock, connection: Connection) -> None:
    with lock:
        if idle.pop(connection, None):
            connection.close()


def _close_all(idle: dict[Connection, threading.Timer]) -> None:
    for connection, timer in list(idle.items()):
        timer.cancel()
        connection.close()
