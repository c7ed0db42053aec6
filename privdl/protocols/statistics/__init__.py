"""Statistics from noisy sums. They only post-process answers, so no guarantee rests on them.

`totals` asks one query for each statistic. `spread` first finds where a column's rows lie
(`histograms`), and then measures its `moments` or its `quantiles`.
"""

import lazy_loader

# Names load on first use, so that a count starts quickly. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
