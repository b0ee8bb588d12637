"""Answer HTTP requests with a model, and with each one that replaces it"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.deploy.server.options import TOKEN_VARIABLE, Options

USAGE = "MODEL"


def arguments(parser: ArgumentParser) -> None:
    def add(name: str, kind: type, metavar: str, text: str) -> None:
        default = getattr(Options, name)
        text += "" if default is None else f" (default: {default})"
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)

    add("host", str, "ADDRESS", "any but loopback needs a token or --no-auth")
    add("port", int, "N", "0 takes a free one")
    add("workers", int, "N", "processes, which share the tables; at most one for each core")
    add("name", str, "NAME", "the model's name in the Open Inference Protocol; otherwise the folder's")
    add("precision", str, "NAME", "or bfloat16, which is faster for large networks on recent CPUs")
    parser.add_argument("--no-batching", action="store_false", dest="batching", help="score each request on its own")
    add("max_rows", int, "N", "rows in one request")
    add("max_body_bytes", int, "N", "bytes in one request")
    add("token_file", str, "FILE", f"holds the bearer token that requests must carry; or set {TOKEN_VARIABLE}")
    add("token", str, "TOKEN", "the token itself, which this machine's other users can then see")
    parser.add_argument("--no-auth", action="store_true", help="answer anyone who can reach the address")


def run(model: str, **options: Any) -> None:
    deepcross.serve(model, **options)
