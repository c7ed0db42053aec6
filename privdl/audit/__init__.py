"""What was spent and what guarantee holds, from ledgers and lists of releases. Needs no rows."""

from privdl.audit.auditing import audit
from privdl.audit.records import export
from privdl.audit.results import Account, Audit, Figure, Spend

__all__ = ["Account", "Audit", "Figure", "Spend", "audit", "export"]
