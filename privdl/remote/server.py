"""Listening for analysts: on loopback, or anywhere with TLS."""

import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from privdl.errors import InputError, require, validating
from privdl.remote.credentials import is_loopback
from privdl.remote.limits import Limits
from privdl.remote.service import Service
from privdl.remote.tokens import Tokens
from privdl.sites import Site


class Server:
    """Listens from the moment it is made, at `url`. Port 0 takes any that is free.

    `run` answers until the process is told to stop. A `with` block answers from a thread.
    """

    def __init__(
        self,
        service: Service,
        tokens: Tokens,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        cert: Path | None = None,
        key: Path | None = None,
    ) -> None:
        require("serve", "fastapi", "uvicorn")
        import uvicorn

        from privdl.remote.app import create_app

        if cert is None and (key is not None or not is_loopback(host)):
            raise InputError(
                f"Without TLS, tokens sent to {host} would travel in clear. Give --cert and --key."
            )
        config = uvicorn.Config(
            create_app(service, tokens),
            ssl_certfile=cert,
            ssl_keyfile=key,
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=10,
        )
        with validating(f"Cannot use the certificate {cert} and its key"):
            config.load()
        with validating(f"Cannot listen on {host}, port {port}"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        # Connections inherit this. Without it each reply waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if cert else 'http'}://{place}:{self._socket.getsockname()[1]}"
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self.run, daemon=True)

    @classmethod
    def of(cls, folder: str | Path, limits: Limits | None = None, **listening: Any) -> "Server":
        """A server for the site stored in `folder`, and for that folder's tokens."""
        service = Service(Site.open(Path(folder)), limits or Limits())
        return cls(service, Tokens(Path(folder).resolve()), **listening)

    def run(self) -> None:
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._server.should_exit = True
        self._thread.join()
