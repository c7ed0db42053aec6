"""The HTTP connection to one site. Every call is safe to repeat, so a lost one is sent again."""

import math
import os
import ssl
import time
import weakref
from concurrent.futures import wait
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from privdl.errors import InputError, SiteUnavailable, validating
from privdl.remote import wire
from privdl.remote.credentials import Credential, accepted, is_loopback
from privdl.remote.threads import in_thread

PATIENCE_SECONDS = 10.0
PING_SECONDS = 5.0  # While a reply is awaited, the site must answer a ping this often.
LONGEST_WAIT = 3600.0  # In all, for a site that says when to come back.
MAX_REPLY_BYTES = 1 << 26  # An answer of the most numbers allowed takes under half of this.
# A site may work for minutes on one query. Idle connections are dropped before the site does so.
_TIMEOUT = httpx.Timeout(900, connect=10)
_POOL = httpx.Limits(keepalive_expiry=20)
_TEMPORARY = (408, 429, 502, 503, 504)


class _RetryAfter(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class HttpTransport:
    def __init__(self, url: str, credential: Credential) -> None:
        self.url, self._credential = url, credential
        self._patience = _patience()
        self._reached = False
        self._open()

    def __call__(self, call: str, body: bytes | None = None) -> bytes:
        """The site's reply, or the error that its refusal stands for."""
        first_failure, pause, waited = math.inf, 0.05, 0.0
        while True:
            try:
                code, reply = self._watched(call, body)
            except _RetryAfter as told:
                if (waited := waited + told.seconds) > LONGEST_WAIT:
                    raise SiteUnavailable(
                        f"{self.url} is busy, and asks for a wait of {told.seconds:,.0f} s more."
                    ) from None
                time.sleep(told.seconds)
                first_failure = math.inf
                continue
            except httpx.TransportError as error:
                fault = str(error).rstrip(".") or type(error).__name__
                # A wrong address should fail at once, and a refund is not worth a second wait.
                patience = self._patience if self._reached and call != "cancel" else 0.0
            else:
                if code == 200:
                    self._reached = True
                    accepted(self.url, self._credential.token)
                    return reply
                if code not in _TEMPORARY:
                    raise self._refusal(code, reply)
                fault = "too many requests" if code == 429 else f"HTTP status {code}"
                patience = self._patience
            first_failure = min(first_failure, time.monotonic())
            if time.monotonic() - first_failure >= patience:
                raise SiteUnavailable(f"{self.url} did not answer: {fault}.")
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def _watched(self, call: str, body: bytes | None) -> tuple[int, bytes]:
        """`_send`, for as long as the site answers pings: a busy one does, and a frozen one not."""
        if self._process != os.getpid():  # A fork must not read its parent's replies.
            self._open()
        sending, limit = in_thread(self._send, call, body), max(self._patience, PING_SECONDS)
        while not wait([sending], PING_SECONDS).done:
            try:
                with self._client.stream("GET", f"{self.url}{wire.PREFIX}ping", timeout=limit):
                    pass
            except httpx.TransportError as error:
                if sending.done():
                    break
                if not isinstance(error, httpx.TimeoutException):
                    raise
                raise SiteUnavailable(
                    f"{self.url} did not answer: it has been silent for {limit:g} seconds."
                ) from None
        return sending.result()

    def _open(self) -> None:
        headers = {
            "Authorization": f"Bearer {self._credential.token}",
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
        }
        trust, (variable, proxy) = self._trust(), _proxy(self.url)
        try:
            self._client = httpx.Client(
                headers=headers,
                verify=trust,
                proxy=proxy,
                trust_env=False,
                timeout=_TIMEOUT,
                limits=_POOL,
            )
        except (ImportError, ValueError, httpx.InvalidURL):  # Its text may hold a password.
            raise InputError(
                f"Cannot use the proxy in {variable}. It must be an http:// or https:// address, "
                'or socks5:// after pip install "httpx[socks]". To go direct, add '
                f"{urlsplit(self.url).hostname} to NO_PROXY."
            ) from None
        self._process = os.getpid()
        weakref.finalize(self, self._client.close)

    def _trust(self) -> ssl.SSLContext:
        # Loading the system's certificates is slow, and plain HTTP has no use for them.
        if not self.url.startswith("https:"):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with validating(f"Cannot read {self._credential.ca}, the `ca` of {self.url}, as PEM"):
            trust = ssl.create_default_context(cafile=self._credential.ca)
        # Python 3.13 changed both defaults. Trust the certificate given, even if it is not a root.
        trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return trust

    def _send(self, call: str, body: bytes | None) -> tuple[int, bytes]:
        method, reply = "GET" if body is None else "POST", bytearray()
        try:
            with self._client.stream(method, self.url + wire.PREFIX + call, content=body) as sent:
                for chunk in sent.iter_raw():
                    reply += chunk
                    if len(reply) > MAX_REPLY_BYTES:
                        raise SiteUnavailable(f"{self.url} sent a reply that is too long.")
        except (httpx.InvalidURL, UnicodeError):
            raise InputError(f"{self.url!r} is not a site's address.") from None
        delay = _seconds(sent.headers.get("Retry-After", ""))
        if delay and sent.status_code in _TEMPORARY:
            raise _RetryAfter(delay)
        return sent.status_code, bytes(reply)

    def _refusal(self, code: int, reply: bytes) -> Exception:
        # Once a site has answered, a fit may be under way, and must be told how to resume.
        otherwise = SiteUnavailable if self._reached else InputError
        try:
            refusal = wire.decode(wire.Refusal, reply, "refusal")
        except InputError:
            return otherwise(f"{self.url} does not answer as a privdl site (HTTP status {code}).")
        return wire.ERRORS.get(refusal.cause, otherwise)(f"{self.url}: {refusal.message}")


def _proxy(url: str) -> tuple[str, str | None]:
    """The environment's proxy for `url`, after the name of its variable."""
    parts, proxies = urlsplit(url), getproxies()
    host = parts.hostname or ""
    # A proxy would carry a request for this machine, perhaps in clear, to another.
    if not (is_loopback(host) or proxy_bypass(host) or proxy_bypass(parts.netloc)):
        for scheme in ("https", "all"):
            if proxy := proxies.get(scheme):
                return f"{scheme.upper()}_PROXY", proxy if "://" in proxy else f"http://{proxy}"
    return "", None


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, as seconds or as a date. 0 if it asks none."""
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        wait = parsedate_to_datetime(retry_after).timestamp() - time.time()
        return math.ceil(wait) if wait > 0 else 0.0
    except (ValueError, OverflowError):
        return 0.0


def _patience() -> float:
    with validating("PRIVDL_PATIENCE"):
        seconds = float(os.environ.get("PRIVDL_PATIENCE") or PATIENCE_SECONDS)
        if not seconds >= 0:
            raise ValueError("give the seconds to wait for a site that has stopped answering.")
    return min(seconds, 1e8)  # A socket's time limit must be finite.
