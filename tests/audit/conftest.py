import pytest

import privdl


@pytest.fixture
def make(tmp_path, frame, schema):
    """Store a site with a budget of (2, 1e-5), and count at each of some epsilons."""

    def site(name, *epsilons, purpose="", **terms):
        budget = privdl.Budget(2, 1e-5)
        made = privdl.Site.create(tmp_path / name, frame[:600], schema, budget, **terms)
        for epsilon in epsilons:
            privdl.count(made, epsilon=epsilon, analyst="ann", purpose=purpose)
        return made

    return site
