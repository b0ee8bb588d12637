"""The ASGI application.

It routes with one dictionary: a framework's layers would cost a good part of what scoring a row does.
"""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from time import perf_counter
from typing import Any, NamedTuple

from deepcross.deploy.server import openapi
from deepcross.deploy.server.access import Gate
from deepcross.deploy.server.http import JSON, Headers, Receive, Refusal, Reply, encode, read_body
from deepcross.deploy.server.inference import SERVER, InferenceRoutes
from deepcross.deploy.server.metrics import Metrics
from deepcross.deploy.server.options import Options
from deepcross.deploy.server.rows import Job, JsonRoutes
from deepcross.deploy.server.scoring import Scoring
from deepcross.deploy.server.served import Served
from deepcross.errors import InputError

log = logging.getLogger(__name__)

_INLINE_BYTES = 128 << 10  # A larger body is read and scored on a thread.
_MAX_NAMES = 50_000  # More than fit in a small body.


class Route(NamedTuple):
    """Either `read` turns a body into rows to score, or `show` gives the reply."""

    label: str = "other"
    methods: tuple[str, ...] = ("GET", "HEAD")
    public: bool = False
    read: Callable[[bytes, Headers], Job] | None = None
    show: Callable[[], Reply] | None = None


def _fixed(content: Any, **how: Any) -> Route:
    reply = encode(content), JSON
    return Route(show=lambda: reply, **how)


class Site:
    """The routes of one model. A request stays with the site that it began on."""

    def __init__(
        self, served: Served, name: str, options: Options, gate: Gate, metrics: Metrics, pool: Executor
    ) -> None:
        contract = served.contract
        self.score = Scoring(served, metrics, pool, options.batching).score
        self.version = b"x-model-version", contract.version.encode()
        rows, tensors = JsonRoutes(contract, options), InferenceRoutes(name, contract, options)
        listing = [{"name": name, "version": contract.version, "state": "READY"}]
        self.routes = {
            "/predict": Route("predict", ("POST",), read=rows.predict),
            "/rank": Route("rank", ("POST",), read=rows.rank),
            "/metrics": Route(show=lambda: metrics.expose(name, contract.version)),
            "/openapi.json": _fixed(openapi.describe(name, contract, options, bool(gate.token))),
            "/v2": _fixed(SERVER),
            "/v2/health/live": _fixed({"live": True}, public=True),
            "/v2/health/ready": _fixed({"live": True, "ready": True}, public=True),
            "/v2/repository/index": _fixed(listing, methods=("POST",)),
        }
        for model in (f"/v2/models/{name}", f"/v2/models/{name}/versions/{contract.version}"):
            self.routes[model] = _fixed(tensors.metadata())
            self.routes[f"{model}/ready"] = _fixed({"name": name, "ready": True}, public=True)
            self.routes[f"{model}/infer"] = Route("infer", ("POST",), read=tensors.infer)
        self.not_found = f"There is no such route. Try /predict, /rank, /v2/models/{name}/infer or /openapi.json."


_NOWHERE = Route()


class App:
    def __init__(self, site: Site, options: Options, gate: Gate, metrics: Metrics, pool: Executor) -> None:
        self.site = site
        """Assigning another switches the model."""
        self._limit, self._gate, self._metrics, self._pool = options.max_body_bytes, gate, metrics, pool

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        start, site, headers = perf_counter(), self.site, dict(scope["headers"])
        route = site.routes.get(scope["path"], _NOWHERE)
        try:
            if not route.public:
                self._gate.check(headers)
            if route is _NOWHERE:
                raise Refusal(404, site.not_found)
            if scope["method"] not in route.methods:
                raise Refusal(405, f"Use {route.methods[0]}.", (b"allow", ", ".join(route.methods).encode()))
            if route.read:
                sent = await read_body(receive, headers, self._limit)
                if large := len(sent) > _INLINE_BYTES:
                    loop = asyncio.get_running_loop()
                    job = await loop.run_in_executor(self._pool, _read_large, route.read, sent, headers)
                else:
                    job = route.read(sent, headers)
                body, extra = job.render(await site.score(job.rows, job.context, large))
            elif route.show:
                body, extra = route.show()
            status = 200
        except Exception as error:
            status, (body, extra) = _refusal(error)
            if b"expect" in headers:  # The client may be holding back a body, which would be read as a request.
                extra = (*extra, (b"connection", b"close"))
        self._metrics.record_request(route.label, status, perf_counter() - start)
        fields = (*extra, site.version, (b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})


def _read_large(read: Callable[[bytes, Headers], Job], body: bytes, headers: Headers) -> Job:
    """The model matches each name that it does not know against its own, and remembers the result."""
    job = read(body, headers)
    if len(set(job.context or ()).union(*job.rows)) > _MAX_NAMES:
        raise Refusal(413, f"The request has over {_MAX_NAMES:,} column names. Send only the model's columns.")
    return job


def _refusal(error: Exception) -> tuple[int, Reply]:
    if isinstance(error, InputError):
        error = Refusal(400, str(error))
    elif not isinstance(error, Refusal):
        # Without the message, which may quote a cell.
        log.error(
            "A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        )
        error = Refusal(500, "The server failed. Its log says where.")
    return error.status, error.reply
