"""Files at an http or https URL, on any server: with ranges or without, and whether or not it answers HEAD."""

import io
import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any, BinaryIO

import httpx2
import xxhash

from sft_assets.core.errors import UserError
from sft_assets.core.url_secrets import fail_without_secrets, hide_secrets, public_url
from sft_assets.sources.positioned_file import PositionedFile
from sft_assets.store.fingerprint import fingerprint

_WAITS = (0.5, 2, 8)
_MAY_PASS = (408, 429, 500, 502, 503, 504)
_BUFFER_BYTES = 1 << 16
_LONGEST_SKIP = 1 << 20  # reading past this much costs less than a new request


def pin_web_file(url: str) -> tuple[int, str]:
    """Returns a file's size and a digest that changes with its content. It is read only if the server can't tell."""
    with closing(_get(url, 0)) as response:
        size = _whole_size(response)
        # A query may choose the file, and two files can share a time.
        version = response.headers.get("ETag") or ("?" not in url and response.headers.get("Last-Modified"))
    if version and size is not None:
        return size, fingerprint(public_url(url), version, size)
    digest = xxhash.xxh3_128()
    with open_web_file(url, size) as file:
        while block := file.read(_BUFFER_BYTES):
            digest.update(block)
        return file.tell(), digest.hexdigest()


def open_web_file(url: str, size: int | None) -> BinaryIO:
    return io.BufferedReader(_WebFile(url, size), _BUFFER_BYTES)


class _WebFile(PositionedFile):
    """Reads one response for as long as it can, and asks for the rest after a seek or a broken connection."""

    def __init__(self, url: str, size: int | None) -> None:
        super().__init__(size)
        self._url = url
        self._response: httpx2.Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._chunk, self._chunk_start = b"", 0

    def readinto(self, buffer: Any) -> int:
        if self._size is not None and self._position >= self._size:
            return 0
        for wait in (*_WAITS, None):
            try:
                data = self._read(len(buffer))
                break
            except httpx2.TransportError as error:
                self._hang_up()
                _wait_or_fail(self._url, wait, f"the download broke off ({error})")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _read(self, most: int) -> bytes:
        if self._response is None or not 0 <= self._position - self._chunk_start <= len(self._chunk) + _LONGEST_SKIP:
            self._ask()
        while self._position >= self._chunk_start + len(self._chunk):
            self._chunk_start += len(self._chunk)
            self._chunk = next(self._chunks, b"")
            if not self._chunk:
                if self._size is not None:
                    raise httpx2.ReadError("it ended early")
                break
        start = self._position - self._chunk_start
        return self._chunk[start : start + most]

    def _ask(self) -> None:
        self._hang_up()
        self._response = _get(self._url, self._position)
        if self._size is not None and _whole_size(self._response) not in (None, self._size):
            raise UserError(f"{public_url(self._url)} changed while it was being read. Build again once it is at rest.")
        self._chunks = self._response.iter_raw()
        self._chunk, self._chunk_start = b"", self._position if self._response.status_code == 206 else 0

    def _hang_up(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None


def _get(url: str, start: int) -> httpx2.Response:
    """Returns the open response to a request for the bytes from `start` on. A server may send them all instead."""
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    for wait in (*_WAITS, None):
        try:
            response = _client().send(_client().build_request("GET", url, headers=headers), stream=True)
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
            problem = f"is no URL of a file ({type(error).__name__}). In a password, write `/` as %2F and `#` as %23"
            fail_without_secrets(f"{url} {problem}.", url)
        except httpx2.TransportError as error:
            _wait_or_fail(url, wait, f"can't reach the server ({error})")
            continue
        if response.is_success:
            return response
        response.close()
        may_pass = response.status_code in _MAY_PASS
        _wait_or_fail(url, wait if may_pass else None, f"the server answered with HTTP {response.status_code}")
    raise AssertionError("the last attempt returns or raises")


def _wait_or_fail(url: str, wait: float | None, problem: str) -> None:
    if wait is None:
        fail_without_secrets(f"{url}: {problem}. Check the URL, any password or signature in it, and the network.", url)
    time.sleep(wait)


def _whole_size(response: httpx2.Response) -> int | None:
    header = "Content-Range" if response.status_code == 206 else "Content-Length"
    size = response.headers.get(header, "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None


@cache
def _client() -> httpx2.Client:
    logging.getLogger("httpx2").addFilter(_hide_secrets_in_log)  # it logs each request's URL
    return httpx2.Client(follow_redirects=True, timeout=60)


def _hide_secrets_in_log(record: logging.LogRecord) -> bool:
    record.msg, record.args = hide_secrets(record.getMessage()), ()
    return True
