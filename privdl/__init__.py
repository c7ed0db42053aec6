"""Private learning and privacy accounting across sites that cannot share rows."""
