"""What was spent, from ledgers alone."""

from privdl.audit.ledgers import Audit, audit

__all__ = ["Audit", "audit"]
