"""Listening for analysts: on loopback, or anywhere with TLS."""

import logging
import os
import socket
import ssl
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn, Self

from privdl.errors import InputError, require, validating
from privdl.remote.credentials import is_loopback
from privdl.remote.limits import Limits
from privdl.remote.service import Service
from privdl.remote.tokens import Tokens
from privdl.sites import Site


class Server:
    """A site's HTTP server, made by `Server.of`. It listens from then on, at `url`.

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
        password = os.environ.get("PRIVDL_KEY_PASSWORD")
        if cert is not None:
            _check_certificate(cert, key, password)
        config = uvicorn.Config(
            create_app(service, tokens),
            ssl_certfile=cert,
            ssl_keyfile=key,
            ssl_keyfile_password=password,
            ws="none",
            lifespan="off",
            log_config=None,  # Uvicorn's own would close every log handler in this process.
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=1,
        )
        logging.getLogger("uvicorn.error").addFilter(_worth_telling)
        with validating(f"Cannot listen on {host}, port {port}"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        # Connections inherit this. Without it each reply waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if cert else 'http'}://{place}:{self._socket.getsockname()[1]}"
        self._service, self._server = service, uvicorn.Server(config)
        self._thread = threading.Thread(target=self.run, daemon=True)

    @classmethod
    def of(
        cls,
        folder: str | Path,
        limits: Limits | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        cert: Path | None = None,
        key: Path | None = None,
    ) -> "Server":
        """A server for a stored site, and for that folder's tokens.

        Parameters
        ----------
        folder : path
            The site's folder.
        limits : Limits, optional
            On the server's work and memory.
        host, port
            Where to listen. Port 0 takes any that is free. Any host but loopback needs `cert`.
        cert, key : path, optional
            The TLS certificate chain and its key, in PEM. PRIVDL_KEY_PASSWORD opens the key.
        """
        service = Service(Site.open(Path(folder)), limits or Limits())
        tokens = Tokens(Path(folder).resolve())
        return cls(service, tokens, host=host, port=port, cert=cert, key=key)

    def run(self) -> None:
        """Requests in work get a second to finish. Their clients can repeat the rest for free."""
        with closing(self._service), self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._server.should_exit = True
        self._thread.join()


def _check_certificate(cert: Path, key: Path | None, password: str | None) -> None:
    def refuse() -> NoReturn:  # OpenSSL would ask at the terminal, and a service has none.
        raise InputError(f"{key or cert} is encrypted. Put its password in PRIVDL_KEY_PASSWORD.")

    with validating(f"Cannot use the certificate {cert} and its key"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password or refuse)
        except ssl.SSLError:
            opened = ", with the right PRIVDL_KEY_PASSWORD" if password else ""
            raise ValueError(f"they must be a matching pair, in PEM{opened}.") from None


def _worth_telling(record: logging.LogRecord) -> bool:
    return "timeout graceful shutdown" not in str(record.msg)
