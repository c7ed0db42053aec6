"""Arithmetic on releases. Knows nothing of data, storage or samplers."""
