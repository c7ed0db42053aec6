"""Sites on their own machines. The analyst's side needs httpx alone; `server` needs FastAPI."""

from privdl.remote.client import RemoteSite, connect, status

__all__ = ["RemoteSite", "connect", "status"]
