"""Self-contained HTML pages and their plots. They are given plain results, and compute nothing."""
