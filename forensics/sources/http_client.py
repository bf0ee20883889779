"""Asks an Agent Server's HTTP API. Several of its reads are POSTs, so what may be asked is a list of routes."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import sleep
from typing import Any

import httpx

from forensics.config.servers import Server
from forensics.core.errors import SourceError
from forensics.sources.http_keys import AUTHORIZATION_VARIABLE, KEY_VARIABLES, login_for
from forensics.sources.server_url import ServerUrl

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
READING_ROUTES = re.compile(
    rf"POST /threads/search|POST /threads/count|POST /threads/{UUID}/history|POST /store/items/search"
    rf"|GET /threads/{UUID}|GET /threads/{UUID}/runs|GET /threads/{UUID}/storage"
)
PAGE = 100
_ATTEMPTS = 6
_LOOPBACK = re.compile(r"(?:localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?", re.IGNORECASE)


class RefusedError(SourceError):
    """The server is well, and cannot answer this one request."""

    def __init__(self, message: str, status: int, detail: str) -> None:
        super().__init__(message)
        self.status, self.detail = status, detail

    def __reduce__(self) -> tuple[Any, ...]:  # it may be raised in a scan's process
        return type(self), (str(self), self.status, self.detail)


class Client:
    def __init__(self, url: ServerUrl, timeout_seconds: float, servers: Sequence[Server] = ()) -> None:
        self._url, self._timeout = url, timeout_seconds
        is_local = bool(_LOOPBACK.fullmatch(url.host))
        self._login = login_for(url, servers, os.environ)
        try:
            self._http = httpx.Client(
                base_url=f"{url.scheme}://{url.host}/{url.path}",
                headers={"user-agent": "checkpoint-forensics", **self._login.headers},
                auth=(url.user, url.password) if url.password else None,
                timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, 10)),
                follow_redirects=False,  # another host must not get the key, nor another route the request
                trust_env=not is_local,  # a proxy cannot reach this machine's loopback
                verify=url.scheme == "https" or not is_local,  # loading certificates takes longer than a request
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise SourceError(f"Cannot use {url.label}: {self._scrub(error)}. Write it as https://HOST:PORT.") from None

    def close(self) -> None:
        self._http.close()

    def ask(self, method: str, route: str, given: dict[str, Any] | None = None) -> Any:
        return self._json(self._send(method, route, given or {}))

    def pages(self, method: str, route: str, given: dict[str, Any], size: int, inside: str = "") -> Iterator[Any]:
        """Yield every entry of a paged list. A short page does not end it, since a server may cap the size."""
        offset, previous = 0, None
        while True:
            response = self._send(method, route, {**given, "limit": size, "offset": offset})
            page = self._json(response)
            page = page.get(inside) if inside and isinstance(page, dict) else page
            if not isinstance(page, list) or not all(isinstance(entry, dict) for entry in page):
                raise self._not_a_server(route)
            if page and page == previous:
                raise SourceError(f"{self._url.label} gives the same page of {route} again. Check any proxy before it.")
            yield from page
            following = response.headers.get("x-pagination-next", "")
            if not page or (not following and "x-pagination-total" in response.headers):
                return
            offset, previous = int(following) if following.isdecimal() else offset + len(page), page

    def _send(self, method: str, route: str, given: dict[str, Any]) -> httpx.Response:
        if not READING_ROUTES.fullmatch(f"{method} {route}"):
            raise ValueError(f"{method} {route} is not a reading route")
        body: dict[str, Any] = {"json": given} if method == "POST" else {"params": given}
        waited = 0.0
        for attempt in range(_ATTEMPTS):
            try:
                response = self._http.request(method, route, **body)
            except httpx.HTTPError as error:
                raise self._unreachable(error) from None
            if response.status_code not in (429, 502, 503, 504):
                break
            wait = _retry_after(response.headers.get("retry-after", ""), 0.5 * 2**attempt)
            if (waited := waited + wait) > self._timeout or attempt == _ATTEMPTS - 1:
                raise SourceError(
                    f"{self._url.label} is busy ({response.status_code}), and asks to wait {wait:.0f} s more. "
                    "Try again later with --workers 1, or raise `statement_timeout_seconds` in the settings."
                )
            sleep(wait)
        if not response.is_success:
            raise self._refusal(route, response)
        return response

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except (ValueError, RecursionError):
            raise self._not_a_server(response.url.path) from None

    def _not_a_server(self, route: str) -> SourceError:
        return SourceError(
            f"{self._url.label} does not answer {route} as an Agent Server does. Pass the URL that you give the SDK."
        )

    def _unreachable(self, error: httpx.HTTPError) -> SourceError:
        if isinstance(error, httpx.TimeoutException):
            cure = "It timed out. Check the host, or raise `statement_timeout_seconds` in the settings."
        else:
            cure = "Check the host and port, and that the server is up."
        return SourceError(f"Cannot read {self._url.label}: {self._scrub(error) or type(error).__name__}. {cure}")

    def _refusal(self, route: str, response: httpx.Response) -> SourceError:
        status, label = response.status_code, self._url.label
        if response.is_redirect:
            target = ServerUrl.parse(str(response.next_request.url if response.next_request else response.url))
            return SourceError(
                f"{label} redirects to {target.scheme}://{target.host}, and redirects are not followed. "
                "If you trust that address, pass it instead."
            )
        if status in (401, 403) and self._login.withheld:
            return SourceError(
                f"{label} wants a key ({status}). {self._login.withheld} was not sent, since this is not one of "
                "LangChain's hosts. If you trust it with that key, add to the settings:\n"
                f'[[servers]]\nurl = "{self._url.scheme}://{self._url.host}"\n'
                f'headers = {{ x-api-key = "env:{self._login.withheld}" }}'
            )
        if status in (401, 403):
            sent = f"refused the key in {self._login.key_from}" if self._login.key_from else "wants a key"
            return SourceError(
                f"{label} {sent} ({status}). Set {KEY_VARIABLES[0]}, "
                f"or {AUTHORIZATION_VARIABLE} to the Authorization header that its own login takes."
            )
        try:
            detail = self._scrub(response.json()["detail"])[:200]
        except (ValueError, LookupError, TypeError):
            detail = response.reason_phrase
        return RefusedError(f"{label} answers {route} with {status}: {detail}.", status, detail)

    def _scrub(self, message: object) -> str:
        text = str(message)
        for secret in self._login.headers.values():
            text = text.replace(secret, "***")
        return self._url.scrub(text)


def _retry_after(header: str, otherwise: float) -> float:
    try:
        if re.fullmatch(r"\d+(\.\d+)?", header.strip()):
            return float(header)
        return max(0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return otherwise
