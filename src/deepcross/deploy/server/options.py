"""The server's settings."""

from dataclasses import dataclass, field

from deepcross.errors import InputError
from deepcross.files import PathLike

TOKEN_VARIABLE = "DEEPCROSS_TOKEN"
DRAIN_SECONDS = 25
"""How long requests in flight may take after SIGTERM. Kubernetes kills a container after 30."""


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 8000
    """0 takes any free port."""
    workers: int = 1
    name: str | None = None
    """The model's name in the Open Inference Protocol. By default the folder's."""
    precision: str = "float32"
    batching: bool = True
    """Score small requests that arrive together in one call."""
    max_rows: int = 10_000
    max_body_bytes: int = 8 << 20
    token: str | None = field(default=None, repr=False)
    token_file: PathLike | None = None
    no_auth: bool = False
    """Answer anyone who can reach the address."""

    def __post_init__(self) -> None:
        for name in ("workers", "max_rows", "max_body_bytes"):
            if getattr(self, name) < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {getattr(self, name)}.")
        if not 0 <= self.port <= 65535:
            raise InputError(f"--port must be between 0 and 65535, not {self.port}.")
        if self.name is not None and (not self.name or "/" in self.name):
            raise InputError(f"--name becomes one step of a URL, so it cannot be {self.name!r}.")
