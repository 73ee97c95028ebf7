"""What the store benchmark asks of each system that it compares."""

import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection
from typing import NamedTuple

from rig import Usage
from store_history import Query, Row, Truth


class Refused(Exception):
    """A server answered a request with an error."""


class Answer(NamedTuple):
    seconds: float
    rows: list[Row]


class Response(NamedTuple):
    seconds: float
    body: bytes


class System(ABC):
    def is_restored(self, days: int) -> bool:
        """Returns whether, at this size, `load` replaces the store with a copy of the release's."""
        return False

    @abstractmethod
    def load(self, days: range) -> Usage:
        """Adds the readings of some days of the history."""

    @abstractmethod
    def compact(self) -> Usage | None:
        """Settles what was loaded. Returns `None` if the system has no such step."""

    @abstractmethod
    def size(self) -> int:
        """Returns the bytes on disk."""

    @abstractmethod
    def serving(self) -> AbstractContextManager[Usage]:
        """Starts a fresh process for `ask`. The usage has its peak memory once the block has ended."""

    @abstractmethod
    def ask(self, query: Query, truth: Truth) -> Answer | None:
        """Runs a query once. Returns `None` if the system's language cannot express it."""


def request(port: int, path: str, body: bytes | None = None) -> Response:
    """Times an HTTP request on loopback, from connecting to the last byte."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        began = time.perf_counter()
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        content = response.read()
        seconds = time.perf_counter() - began
    if response.status >= 300:
        raise Refused(f"{response.status} {content.decode()}")
    return Response(seconds, content)
