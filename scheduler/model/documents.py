"""Reading a YAML or JSON file into plain values, typed as kubectl would type them."""

import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from scheduler.model.errors import UserError
from scheduler.model.plain import TOO_DEEP, ReadOptions, Repeated, check_depth, number
from scheduler.model.text import printable

#: Arbitrary. `kubectl get -o json` writes about 10 KB a pod.
MAX_BYTES = 2 << 30
_CHUNK = 1 << 20
# A smaller JSON List is read the slow way, which notices a repeated key.
_LARGE = 1 << 20
_STRICTLY = ReadOptions()
_BINARY = "is binary, or UTF-16 without a byte order mark; save it as UTF-8"

_JSON_START = re.compile(r"\s*[{\[]")
_JSON_OBJECT = re.compile(r'\s*\{\s*["/]')
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


def read_documents(
    path: Path, *, max_bytes: int = MAX_BYTES, reading: ReadOptions = _STRICTLY
) -> list[Any]:
    """Return the documents in a file, which may be a pipe. Raises UserError."""
    source = printable(str(path))
    try:
        if path.stat().st_size > max_bytes:
            raise _too_large(source, max_bytes)
        with path.open("rb") as file:
            return read_stream(file, source, max_bytes=max_bytes, reading=reading)
    except OSError as error:
        raise UserError(f"{source}: cannot be read: {error.strerror}") from None


def read_stream(
    stream: BinaryIO, source: str, *, max_bytes: int = MAX_BYTES, reading: ReadOptions = _STRICTLY
) -> list[Any]:
    """Return the documents in an open file. `source` names it in errors."""
    data = bytearray(stream.read(_CHUNK))
    # What is not text is refused for its beginning alone.
    is_text = b"\0" not in data or json.detect_encoding(data) in ("utf-16", "utf-32")
    while is_text and len(data) <= max_bytes and (chunk := stream.read(_CHUNK)):
        data += chunk
    if len(data) > max_bytes:
        raise _too_large(source, max_bytes)
    return parse_documents(data, source, reading)


def parse_documents(
    data: bytes | bytearray, source: str, reading: ReadOptions = _STRICTLY
) -> list[Any]:
    """Return the documents in `data`, less the empty ones. `source` names the data in errors."""
    try:
        documents = _undecoded_list(data, reading)
        if documents is None:
            text = _decode(data)
            documents = _undecoded_list(text, reading) or _parse(text, reading)
    except RecursionError:
        raise UserError(printable(f"{source}: {TOO_DEEP}")) from None
    except UserError as error:
        raise UserError(printable(f"{source}: {error}")) from None
    return [document for document in documents if document is not None]


def _too_large(source: str, max_bytes: int) -> UserError:
    return UserError(f"{source}: is larger than {max_bytes >> 20:,} MiB")


def _undecoded_list(data: bytes | bytearray | str, reading: ReadOptions) -> list[Any] | None:
    """Return a large JSON List with its items as views of `data`, or None for anything else."""
    if reading.pack_items and len(data) > _LARGE:
        with suppress(ValueError, KeyError):
            parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            items = msgspec.json.decode(parts.pop("items"), type=list[msgspec.Raw])
            return [
                {key: msgspec.json.decode(raw) for key, raw in parts.items()} | {"items": items}
            ]
    return None


def _decode(data: bytes | bytearray) -> str:
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding.endswith(("-le", "-be")):  # A guess from zero bytes, which binary data has too.
        raise UserError(_BINARY)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise UserError(f"line {line}: is not {encoding.upper()} text") from None
    if "\0" in text:
        raise UserError(_BINARY)
    # Files that were joined keep their marks.
    return text.replace("\n\ufeff", "\n")


def _parse(text: str, reading: ReadOptions) -> list[Any]:
    json_problem = None
    if _JSON_START.match(text):
        try:
            return _parse_json(text, reading)
        except ValueError as error:
            # YAML's flow style begins the same way, so it gets its turn.
            if _JSON_OBJECT.match(text) and "\n---" not in text:
                json_problem = UserError(f"is not valid JSON: {error}")
                if len(text) > _LARGE:
                    raise json_problem from None
    # PyYAML takes longer to import than a small JSON file takes to read.
    from scheduler.model.yaml_values import parse_yaml

    try:
        return parse_yaml(text, reading)
    except UserError as error:
        raise json_problem or error from None


def _parse_json(text: str, reading: ReadOptions) -> list[Any]:
    """Read one value after another, as `jq` writes them."""
    hook = partial(_json_object, reading.as_kubectl)
    decoder = json.JSONDecoder(object_pairs_hook=hook, parse_float=number)
    documents: list[Any] = []
    position = 0
    while True:
        space = _JSON_SPACE.match(text, position)
        position = space.end() if space else position
        if position == len(text):
            check_depth(documents)
            return documents
        document, position = decoder.raw_decode(text, position)
        documents.append(document)


def _json_object(as_kubectl: bool, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key not in mapping:
            mapping[key] = value
        elif not as_kubectl:
            raise UserError(f'the key "{key}" appears twice in one object')
        elif mapping[key] != value:
            mapping[key] = Repeated(value)
    return mapping
