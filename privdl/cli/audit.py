"""`privdl audit`."""

from dataclasses import asdict

from typer import Exit

from privdl.cli import options
from privdl.cli.output import say, show_json, show_records


def audit(sites: options.Sites, json: options.Json = False) -> None:
    """What each site has released, spent and has left."""
    import privdl.audit
    from privdl.sites import Site

    result = privdl.audit.audit([Site.open(site).ledger for site in sites])
    if json:
        show_json(asdict(result))
    else:
        show_records(result.releases)
        show_records(result.sites)
        say("\n".join(result.findings) or "No findings.")
    raise Exit(1 if result.findings else 0)
