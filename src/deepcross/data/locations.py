"""Where data lies: paths, globs, URIs and pipes, as a list of files to open."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa

from deepcross.errors import InputError, redacted

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_URI = re.compile(
    r"(?P<scheme>[a-z][a-z\d+.-]+)://(?:(?P<user>[^/:]*):(?!\d+/)(?P<password>.*?)@(?=[^@/]*(?:/|$)))?"
    r"(?P<host>[^/?]*)(?P<path>.*?)(?:\?(?P<query>\w+=.*))?",
    re.IGNORECASE | re.DOTALL,
)
_WILDCARD = re.compile(r"[*?\[]")


class Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True)
class Remote:
    """A file in an object store."""

    uri: str
    """Without credentials or options."""
    endpoint: str
    store: Any = field(compare=False, repr=False)
    info: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.uri

    def stat(self) -> Stat:
        return Stat(self.info.size, self.info.mtime_ns)


class StandardInput:
    def __str__(self) -> str:
        return "standard input"

    def stat(self) -> os.stat_result:
        return os.fstat(sys.stdin.fileno())


STANDARD_INPUT = StandardInput()
File = Path | Remote | StandardInput
Listing = dict[File, dict[str, str]]
"""Each file, with the columns that Spark and Hive write as folder names such as `day=2024-01-31`."""


def is_pipe(file: File) -> bool:
    """Whether it can be read only once."""
    return not file.is_file() if isinstance(file, Path) else file is STANDARD_INPUT


def open_file(file: File) -> AbstractContextManager[Any]:
    if isinstance(file, Remote):
        opened: AbstractContextManager[Any] = file.store.open_input_file(file.info.path)
    elif isinstance(file, Path):
        opened = file.open("rb") if is_pipe(file) else pa.OSFile(os.fsencode(file))
    else:
        opened = nullcontext(sys.stdin.buffer)
    return opened


def same_file(one: File, other: File) -> bool:
    if isinstance(one, Remote) or isinstance(other, Remote):
        return one == other
    try:
        return os.path.samestat(one.stat(), other.stat())
    except OSError:
        return False


def shown(part: str | os.PathLike[str]) -> str:
    """A name for messages, without a URI's credentials or options."""
    if uri := _URI.fullmatch(str(part)):
        return redacted(f"{uri['scheme']}://{uri['host']}{uri['path']}")
    return str(STANDARD_INPUT if part == "-" else part)


def expand(part: str | os.PathLike[str]) -> Listing:
    if part == "-":
        return {STANDARD_INPUT: {}}
    uri = _URI.fullmatch(part) if isinstance(part, str) else None
    if uri and uri["scheme"].lower() == "file":
        from urllib.request import url2pathname

        return expand(url2pathname(uri["path"] if uri["host"] in ("", "localhost") else uri["host"] + uri["path"]))
    files = _remote(uri) if uri else _local(Path(part).expanduser())
    if not files:
        problem = "the folder holds no data files" if Path(part).is_dir() else "no such file"
        raise InputError(f"{shown(part)}: {problem}. Check the path.")
    # Spark writes an empty file for an empty partition.
    return {file: extra for file, extra in files.items() if is_pipe(file) or file.stat().st_size} or files


def _local(given: Path) -> Listing:
    if given.exists() and not given.is_dir():
        return {given: {}}
    files: Listing = {}
    matches = map(Path, glob.glob(str(given), recursive=True))  # noqa: PTH207
    for path in [given] if given.exists() else sorted(path for path in matches if _visible([path.name])):
        if not path.is_dir():
            files.setdefault(path, {})
            continue
        # Unlike `rglob`, this follows links to folders.
        for inner in sorted(map(Path, glob.glob("**", root_dir=path, recursive=True))):  # noqa: PTH207
            if not (path / inner).is_dir() and _visible(inner.parts):
                files[path / inner] = _partition(inner.parts)
    for file in filter(is_pipe, files):
        raise InputError(f"{file} is a pipe, a device or a broken link. Remove it, or name the files to read.")
    return files


def _visible(steps: Iterable[str]) -> bool:
    return not any(step.startswith(("_", ".")) for step in steps)


def _partition(steps: Sequence[str]) -> dict[str, str]:
    pairs = (step.split("=", 1) for step in steps[:-1] if re.match(r"\w+=", step))
    return {name: unquote(value).replace(_HIVE_NULL, "") for name, value in pairs}


def _remote(uri: re.Match[str]) -> Listing:
    from pyarrow import fs

    options = dict(parse_qsl(uri["query"] or ""))
    if uri["scheme"].lower() == "s3":
        options = _s3_environment() | options
        if "endpoint_override" in options:  # Otherwise the client would ask Amazon for the region.
            options.setdefault("region", "us-east-1")
    secrets = [quote(unquote(uri[name]), safe="") for name in ("user", "password") if uri[name] is not None]
    root = f"{uri['scheme']}://{uri['host']}"
    address = root.replace("://", f"://{':'.join(secrets)}@", 1) if secrets else root
    try:
        store, base = fs.FileSystem.from_uri(f"{address}?{urlencode(options)}" if options else address)
        base = base.rstrip("/")
        found = sorted(_listed(store, base + unquote(uri["path"]).rstrip("/")), key=lambda f: f[0].path.split("/"))
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {shown(uri[0])}: {error}") from None
    endpoint = options.get("endpoint_override", "")
    return {Remote(shown(root) + info.path.removeprefix(base), endpoint, store, info): extra for info, extra in found}


def _s3_environment() -> dict[str, str]:
    names = {
        "region": ("AWS_DEFAULT_REGION", "AWS_REGION"),
        "endpoint_override": ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    }
    return {option: os.environ[name] for option, both in names.items() for name in both if os.environ.get(name)}


def _listed(store: Any, path: str) -> Iterator[tuple[Any, dict[str, str]]]:
    from pyarrow import fs

    itself = store.get_file_info(path)
    if itself.is_file:
        yield itself, {}
        return
    steps = path.split("/")
    wild = (at for at, step in enumerate(steps) if _WILDCARD.search(step))
    fixed = next(wild, len(steps)) if itself.type == fs.FileType.NotFound else len(steps)
    for info in store.get_file_info(fs.FileSelector("/".join(steps[:fixed]), allow_not_found=True, recursive=True)):
        below = info.path.split("/")[fixed:]
        if info.is_file and _visible(below) and (inner := _after(steps[fixed:], below)) is not None:
            yield info, _partition(inner)


def _after(pattern: list[str], steps: list[str]) -> list[str] | None:
    """The steps of a path that lie below a match of the glob, or None if nothing matches."""
    if not pattern:
        return steps
    if pattern[0] == "**":
        ways = (_after(pattern[1:], steps[at:]) for at in range(len(steps)))
        return next((way for way in ways if way is not None), None)
    return _after(pattern[1:], steps[1:]) if steps and fnmatchcase(steps[0], pattern[0]) else None
