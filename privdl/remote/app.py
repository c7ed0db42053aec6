"""A site's HTTP interface. A request is read only after its token and its rate have passed."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect

from privdl.errors import InputError
from privdl.remote import wire
from privdl.remote.limits import BYTES_PER_REQUEST, LONG_BODY_BYTES, Limits, RateLimit
from privdl.remote.service import CALLS, Endpoint, Service, log, refusal
from privdl.remote.threads import Stopping, in_thread
from privdl.remote.tokens import Holder, Tokens

Handler = Callable[[Request, Holder], Awaitable[Response]]
_T = TypeVar("_T")


class Refused(Exception):
    def __init__(self, code: int, cause: wire.Cause, message: str, **headers: str) -> None:
        self.code, self.headers = code, headers
        self.refusal = wire.Refusal(cause=cause, message=message)


class Gate:
    """Its counters are touched only on the event loop, and only for valid tokens."""

    def __init__(self, service: Service, tokens: Tokens) -> None:
        self._service, self._tokens, self._limits = service, tokens, service.limits
        self._rates: dict[str, RateLimit] = defaultdict(lambda: RateLimit(self._limits.rate))
        self._at_once: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self._limits.at_once)
        )

    def guarding(self, handler: Handler) -> Callable[..., Awaitable[Response]]:
        async def endpoint(request: Request, *_: object) -> Response:
            try:
                return await handler(request, self._admit(request))
            except Refused as refused:
                return _json(wire.encode(refused.refusal), refused.code, refused.headers)
            except (Exception, asyncio.CancelledError) as error:
                # Only a server that is stopping cancels a request.
                code, told = refusal(error if isinstance(error, Exception) else Stopping())
                return _json(wire.encode(told), code)

        return endpoint

    def answering(self, call: Endpoint) -> Handler:
        async def handler(request: Request, holder: Holder) -> Response:
            if holder.role not in call.roles:
                raise Refused(403, "token", "An auditor's token can fetch only the status.")
            if call.takes:
                reply = await self._in_turn(call, request, holder)
            else:  # The status and its like wait for nothing.
                reply = await _off_loop(call.answer, self._service, holder, b"")
            self._rates[holder.id].count(len(reply) / BYTES_PER_REQUEST)
            return _json(reply)

        return handler

    async def _in_turn(self, call: Endpoint, request: Request, holder: Holder) -> bytes:
        _check_rate(self._service.stored[holder.name], "The site's limit `daily_bytes` is reached.")
        async with self._at_once[holder.name]:
            with ExitStack() as held:
                chunked = "transfer-encoding" in request.headers
                if chunked or int(request.headers.get("content-length", 0)) > LONG_BODY_BYTES:
                    await _off_loop(held.enter_context, self._service.long_bodies.turn(holder.name))
                holder = self._holder(request)  # It may have been revoked during the wait.
                body = await _body(request, self._limits)
                self._rates[holder.id].count(len(body) / BYTES_PER_REQUEST)
                return await _off_loop(call.answer, self._service, holder, body)

    def _admit(self, request: Request) -> Holder:
        holder = self._holder(request)
        _check_rate(self._rates[holder.id], "This token has sent too many requests.")
        self._rates[holder.id].count(1)
        return holder

    def _holder(self, request: Request) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            holder = self._tokens.holder(token) if scheme.lower() == "bearer" else None
        except InputError as error:
            log.error("%s", error)
            holder = None
        if holder is None:
            message = (
                "The token is missing, wrong or revoked, or it has expired. Ask the site's "
                "custodian for one."
            )
            raise Refused(401, "token", message, **{"WWW-Authenticate": "Bearer"})
        return holder


def create_app(service: Service, tokens: Tokens) -> FastAPI:
    """The ASGI application. Whoever runs it must give it TLS off loopback, as `serve` does."""
    # FastAPI's own parsing would read a body before its token, and echo NaN in its refusal.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    gate = Gate(service, tokens)
    for name, call in CALLS.items():
        app.add_route(wire.PREFIX + name, gate.guarding(gate.answering(call)), [_verb(call)])
    app.add_route(wire.PREFIX + "ping", gate.guarding(_ping), ["GET"])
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


def _check_rate(limit: RateLimit, cause: str) -> None:
    if wait := limit.wait():
        raise Refused(429, "rate", f"{cause} Wait.", **{"Retry-After": str(math.ceil(wait))})


async def _off_loop(function: Callable[..., _T], *arguments: Any) -> _T:
    return await asyncio.wrap_future(in_thread(function, *arguments))


async def _ping(request: Request, holder: Holder) -> Response:
    return _json(b"{}")


async def _document(request: Request, holder: Holder) -> Response:
    return JSONResponse(await _off_loop(openapi))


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


def _verb(call: Endpoint) -> str:
    return "POST" if call.takes else "GET"


def _json(body: bytes, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(body, code, always | (headers or {}), "application/json")
