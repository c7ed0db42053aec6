"""A site's HTTP interface. A request is read only after its token and its rate have passed."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect

from privdl.errors import InputError
from privdl.remote import wire
from privdl.remote.limits import BYTES_PER_REQUEST, Limits, Pace
from privdl.remote.service import CALLS, Call, Service, log, refusal
from privdl.remote.tokens import Holder, Tokens

Handler = Callable[[Request, Holder], Awaitable[Response]]


class Refused(Exception):
    def __init__(self, code: int, cause: wire.Cause, message: str, **headers: str) -> None:
        self.code, self.headers = code, headers
        self.refusal = wire.Refusal(cause=cause, message=message)


class Gate:
    """Its counters are touched only on the event loop, and only for valid tokens."""

    def __init__(self, service: Service, tokens: Tokens) -> None:
        self._service, self._tokens, self._limits = service, tokens, service.limits
        self._paces: dict[str, Pace] = defaultdict(lambda: Pace(self._limits.rate))
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self._limits.at_once)
        )

    def guarding(self, handler: Handler) -> Callable[..., Awaitable[Response]]:
        async def endpoint(request: Request, *_: object) -> Response:
            try:
                return await handler(request, self._admit(request))
            except Refused as refused:
                return _json(wire.encode(refused.refusal), refused.code, refused.headers)
            except Exception as error:
                code, told = refusal(error)
                return _json(wire.encode(told), code)

        return endpoint

    def answering(self, call: Call) -> Handler:
        async def handler(request: Request, holder: Holder) -> Response:
            if holder.role not in call.roles:
                raise Refused(403, "token", "An auditor's token can fetch only the status.")
            pace = self._paces[holder.id]
            async with self._turns[holder.id]:
                self._holder(request)  # It may have been revoked during the wait.
                body = await _body(request, self._limits) if call.takes else b""
                pace.count(len(body) / BYTES_PER_REQUEST)
                reply = await run_in_threadpool(call.answer, self._service, holder, body)
            pace.count(len(reply) / BYTES_PER_REQUEST)
            return _json(reply)

        return handler

    def _admit(self, request: Request) -> Holder:
        holder = self._holder(request)
        if wait := self._paces[holder.id].wait():
            retry = {"Retry-After": str(math.ceil(wait))}
            raise Refused(429, "rate", "This token has sent too many requests. Wait.", **retry)
        self._paces[holder.id].count(1)
        return holder

    def _holder(self, request: Request) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            holder = self._tokens.holder(token) if scheme.lower() == "bearer" else None
        except InputError as error:
            log.error("%s", error)
            holder = None
        if holder is None:
            message = "The token is missing, wrong or revoked. Ask the site's custodian for one."
            raise Refused(401, "token", message, **{"WWW-Authenticate": "Bearer"})
        return holder


def create_app(service: Service, tokens: Tokens) -> FastAPI:
    """The ASGI application. Whoever runs it must give it TLS off loopback, as `serve` does."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.workers.stop()

    # FastAPI's own parsing would read a body before its token, and echo NaN in its refusal.
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan)
    gate = Gate(service, tokens)
    for name, call in CALLS.items():
        app.add_route(wire.PREFIX + name, gate.guarding(gate.answering(call)), [_verb(call)])
    app.add_route("/openapi.json", gate.guarding(_document), ["GET"])
    for code in (404, 405):
        app.add_exception_handler(code, gate.guarding(_unknown))
    return app


def openapi() -> dict[str, Any]:
    """The wire format as an OpenAPI document."""
    kinds: set[Any] = {kind for call in CALLS.values() for kind in (call.takes, call.gives)}
    references, definitions = models_json_schema(
        [(kind, "validation") for kind in (kinds | {wire.Refusal}) - {None}],
        ref_template="#/components/schemas/{model}",
    )

    def body(kind: Any, description: str) -> dict[str, Any]:
        content = {"application/json": {"schema": references[kind, "validation"]}}
        return {"description": description, "content": content}

    paths: dict[str, Any] = {}
    for name, call in CALLS.items():
        replies = {"200": body(call.gives, "Done."), "default": body(wire.Refusal, "Refused.")}
        operation: dict[str, Any] = {"summary": call.method.__doc__, "responses": replies}
        if call.takes:
            operation["requestBody"] = body(call.takes, "") | {"required": True}
        paths[wire.PREFIX + name] = {_verb(call).lower(): operation}
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "A privdl site", "version": str(wire.VERSION)},
        "paths": paths,
        "components": {"schemas": definitions["$defs"], "securitySchemes": bearer},
        "security": [{"token": []}],
    }


async def _document(request: Request, holder: Holder) -> Response:
    return JSONResponse(await run_in_threadpool(openapi))


async def _unknown(request: Request, holder: Holder) -> Response:
    path = request.scope["path"]
    if path.startswith(wire.PREFIX) and (call := CALLS.get(path.removeprefix(wire.PREFIX))):
        raise Refused(405, "input", f"This call takes {_verb(call)}.", Allow=_verb(call))
    message = (
        f"There is no such call. This site speaks version {wire.VERSION} of the wire format: "
        "check its address, and use the same release of privdl as its custodian."
    )
    raise Refused(404, "input", message)


async def _body(request: Request, limits: Limits) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(limits.body_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.body_bytes:
                    break
    except (TimeoutError, ClientDisconnect):
        raise Refused(408, "input", "The request did not arrive whole.") from None
    # A parsed value takes far more memory than its text, so short ones count as 8 bytes.
    if max(len(body), 8 * body.count(b",")) > limits.body_bytes:
        message = f"The request is over the site's limit `body_bytes`, of {limits.body_bytes:,}."
        raise Refused(413, "input", message)
    return bytes(body)


def _verb(call: Call) -> str:
    return "POST" if call.takes else "GET"


def _json(body: bytes, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(body, code, always | (headers or {}), "application/json")
