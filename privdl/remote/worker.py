"""The process in which site halves run. Like an analyst, it sees only noisy answers."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from privdl.errors import BudgetExceeded, InputError, PrivdlError
from privdl.queries import SiteHalf
from privdl.remote import wire
from privdl.remote.client import RemoteSite, Transport
from privdl.remote.limits import Limits


def work(halves: Mapping[str, SiteHalf], limits_json: str) -> None:
    """Run each request on standard input, until it closes."""
    limits = Limits.model_validate_json(limits_json)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which ends this.
    _limit_memory(limits.half_bytes)
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a half prints must not be read as a message.

    def exchange(word: str, body: bytes | None) -> bytes:
        pipe.write(b"%s %s\n" % (word.encode(), body or b""))
        pipe.flush()
        return sys.stdin.buffer.readline() or sys.exit()

    request = exchange("ready", None)
    while True:
        if sys.platform != "win32":  # Ends a half whose server was killed, and so cannot stop it.
            signal.setitimer(signal.ITIMER_PROF, 2 * limits.half_seconds)
        request = exchange(*_outcome(wire.decode(wire.Run, request, "request"), halves, exchange))


def _outcome(
    run: wire.Run, halves: Mapping[str, SiteHalf], exchange: Transport
) -> tuple[str, bytes]:
    try:
        if run.half not in halves:
            raise InputError(
                f"No site half named {run.half!r} is installed. There are: {', '.join(halves)}."
            )
        site = RemoteSite("the site", exchange, keeps_receipts=False)
        grant = site.quote(run.terms.request("", None))
        reply = halves[run.half].run_here(site, grant, run.step, run.message, run.share, run.view)
        return "reply", json.dumps(reply, allow_nan=False).encode()
    except BudgetExceeded as error:
        refusal = wire.Refusal(cause="budget", message=str(error))
    except PrivdlError as error:
        refusal = wire.Refusal(cause="input", message=str(error))
    except Exception as error:
        traceback.print_exc()
        message = f"The site half {run.half} cannot use this message ({type(error).__name__})."
        refusal = wire.Refusal(cause="input", message=message)
    return "refusal", wire.encode(refusal)


def _limit_memory(memory: int) -> None:
    if sys.platform == "linux":
        import resource

        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
        if ceiling == resource.RLIM_INFINITY or held + memory < ceiling:
            resource.setrlimit(resource.RLIMIT_AS, (held + memory, ceiling))


if __name__ == "__main__":
    from privdl.protocols.registry import site_halves

    work(site_halves(), sys.argv[1])
