"""Replies, refusals, and reading a body within its limit."""

import json
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import msgspec

Shape = TypeVar("Shape")
Headers = dict[bytes, bytes]
Header = tuple[bytes, bytes]
Reply = tuple[bytes, Sequence[Header]]
Receive = Callable[[], Awaitable[dict[str, Any]]]

JSON: tuple[Header, ...] = ((b"content-type", b"application/json"),)
encode = msgspec.json.Encoder().encode


class Refusal(Exception):
    """A request that gets this status, with the message as its `error`."""

    def __init__(self, status: int, message: str, *headers: Header) -> None:
        super().__init__(message)
        self.status = status
        self.reply: Reply = json.dumps({"error": message}).encode(), (*JSON, *headers)


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    if int(headers.get(b"content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "The client left before it had sent the body.")
        body += message["body"]
        if len(body) > limit:
            raise _too_large(limit)
        if not message["more_body"]:
            break
    if not body and b"upgrade" in headers:
        raise Refusal(400, "The body of a request to upgrade the connection is not read. Set the client to HTTP/1.1.")
    return _inflate(body, headers[b"content-encoding"], limit) if b"content-encoding" in headers else bytes(body)


def _inflate(body: bytearray, encoding: bytes, limit: int) -> bytes:
    if encoding.lower() == b"identity":
        return bytes(body)
    if encoding.lower() not in (b"gzip", b"deflate"):
        raise Refusal(415, "The Content-Encoding must be gzip or deflate.")
    try:
        inflated = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, limit + 1)  # 32 admits both headers.
    except zlib.error as error:
        raise Refusal(400, f"The body cannot be decompressed: {error}.") from None
    if len(inflated) > limit:
        raise _too_large(limit)
    return inflated


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"The body is over {limit:,} bytes. Send fewer rows, or raise --max-body-bytes.")


def decode(body: bytes, shape: type[Shape]) -> Shape:
    """JSON as Python clients write it, with NaN and Infinity."""
    try:
        return msgspec.convert(json.loads(body), shape)
    except msgspec.ValidationError as error:
        fields = ", ".join(shape.__struct_encode_fields__)  # type: ignore[attr-defined]
        raise Refusal(400, f"{error}. The body is an object with the fields: {fields}.") from None
    except ValueError as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise Refusal(400, "The body is nested too deeply.") from None
