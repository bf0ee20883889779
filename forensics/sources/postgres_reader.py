"""Reads from a Postgres server in short read-only transactions, and explains what goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from forensics.core.errors import SourceError
from forensics.sources.postgres_tables import Connection
from forensics.sources.postgres_url import PostgresAddress


class PostgresReader:
    def __init__(self, address: PostgresAddress, timeout_seconds: float, tables: tuple[str, ...]) -> None:
        self.address = address
        self.label = address.label
        self._timeout = timeout_seconds
        self._needed = tables

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with psycopg.connect(
                self.address.conninfo,
                password=self.address.password,
                sslpassword=self.address.ssl_password,
                autocommit=True,
                connect_timeout=10,
                application_name="checkpoint-forensics",
                client_encoding="utf8",
                prepare_threshold=None,  # poolers such as PgBouncer may not keep prepared statements
            ) as connection:
                connection.read_only = True
                connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                yield connection
        except psycopg.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def _snapshot(self, connection: Connection) -> Iterator[None]:
        # Settings are local to the transaction, because poolers refuse them as start-up options.
        with connection.transaction():
            limit = str(round(self._timeout * 1000))
            connection.execute(
                """SELECT set_config('statement_timeout', %s, true), set_config('jit', 'off', true),
                          set_config('idle_in_transaction_session_timeout', %s, true)""",
                (limit, limit),
            )
            yield

    def _explain(self, error: psycopg.Error) -> SourceError:
        said = " ".join(str(error).split()).rstrip(".")
        if self.address.password:
            said = said.replace(f'"{self.address.password}"', '"***"')
        if isinstance(error, psycopg.errors.QueryCanceled):
            cure = "Raise `statement_timeout_seconds` in the settings, or narrow the request."
        elif isinstance(error, psycopg.errors.InsufficientPrivilege):
            cure = f"The role needs USAGE on the schema and SELECT on {', '.join(self._needed)}."
        else:
            cure = "Check the host, port, database and credentials, and that the server accepts connections from here."
        return SourceError(f"Cannot read {self.label}: {said}. {cure}")

    def _query(self, query: str, parameters: Any = ()) -> Iterator[tuple[Any, ...]]:
        with self._connect() as connection, self._snapshot(connection):
            yield from stream(connection, query, parameters)


def stream(connection: Connection, query: str, parameters: Any) -> Iterator[tuple[Any, ...]]:
    # Small chunks, because one row can be tens of megabytes.
    size = 8 if psycopg.capabilities.has_stream_chunked() else 1
    return connection.cursor(binary=True).stream(query, parameters, size=size)
