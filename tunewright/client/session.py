"""HTTP to one server: its address, the token, retries, and problems as exceptions."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from tunewright.errors import TunewrightError
from tunewright.protocol import Problem

Answer = TypeVar("Answer", bound=BaseModel)


class UnavailableError(TunewrightError):
    """The server cannot be reached, or cannot answer now. Trying again may help."""


class RefusedError(TunewrightError):
    """The server understood, and said no."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def read_token(path: str | os.PathLike[str] | None = None, variable: str = "TUNEWRIGHT_TOKEN") -> str | None:
    """The token in a file. With no path, the one in the variable, or in the file that `variable`_FILE names."""
    if path is None:
        if token := os.environ.get(variable, "").strip():
            return token
        if not (path := os.environ.get(f"{variable}_FILE")):
            return None
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(4096)
        token = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise TunewrightError(f"The token file {path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if not token:
        raise TunewrightError(f"The token file {path} is empty. `tunewright token create` makes a token.")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def backoff(longest: float) -> Iterator[float]:
    """Growing pauses, jittered so that a fleet does not come back in step."""
    pause = 0.1
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(longest, pause * 2)


class Session:
    def __init__(self, url: str, token: str | None = None) -> None:
        address = _parse(url)
        self.url = str(address).rstrip("/")
        token = read_token() if token is None else token.strip()
        if token and not re.fullmatch(r"[!-~]+", token):
            raise TunewrightError("The token holds a space or a character outside ASCII. Give the token alone.")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(60, connect=5),
            # With a transport of its own, httpx uses no proxy from the environment.
            transport=httpx.HTTPTransport() if is_loopback(address.host) else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(
        self, method: str, path: str, body: BaseModel | None = None, *, retries: int = 0, **options: Any
    ) -> httpx.Response:
        """Give `retries` only for a request that is harmless to repeat."""
        if body is not None:
            options["content"] = body.model_dump_json(exclude_unset=True)
            options["headers"] = {"Content-Type": "application/json", **options.get("headers", {})}
        pauses = backoff(2)
        for _ in range(retries):
            with contextlib.suppress(UnavailableError):
                return self.send(method, path, **options)
            time.sleep(next(pauses))
        with self.stream(method, path, **options) as response:
            response.read()
            return response

    @contextlib.contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise UnavailableError(
                f"The server {self.url} cannot be reached ({cause}). Check the address, and that it is running."
            ) from None

    def parse(self, kind: type[Answer], content: str | bytes) -> Answer:
        try:
            return kind.model_validate_json(content)
        except ValidationError:
            raise RefusedError(f"{self.url} does not answer as a Tunewright server does. Check the address.") from None

    def _error(self, response: httpx.Response) -> TunewrightError:
        try:
            detail = Problem.model_validate_json(response.read()).detail
        except ValidationError:
            detail = f"{self.url} answered {response.status_code} {response.reason_phrase}. Check the address."
        if response.status_code >= 500:
            return UnavailableError(detail)
        return RefusedError(detail, response.status_code)


def _parse(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError, TypeError, AttributeError):
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        has_port = 0 < (address.port or 80) < 1 << 16
        if address.scheme in ("http", "https") and address.host and has_port and not address.userinfo:
            return address.copy_with(query=None, fragment=None)
    raise TunewrightError("That is not a server's address. Write it as http://HOST:PORT, with no name or password.")
