"""Every public name explains itself, its examples run, and results share one interface."""

import doctest
import importlib
import inspect
import json
import pydoc
import re
from pathlib import Path

import pandas as pd
import pytest

import privdl
from privdl.protocols.registry import protocol_named

TOP = {name: getattr(privdl, name) for name in privdl.__all__}
PACKAGES = [privdl, *(each for each in TOP.values() if hasattr(each, "__all__"))]
PUBLIC = {
    value: f"{package.__name__}.{name}"
    for package in reversed(PACKAGES)
    for name in package.__all__
    if inspect.isclass(value := getattr(package, name)) or inspect.isfunction(value)
}
# These are shown at work in one example for all: the package's, the base's or their maker's.
SHOWN_ELSEWHERE = re.compile(r"privdl\.(queries\..*|remote\.RemoteSite|planning\.Preview)")
ROOT = Path(privdl.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def parameters(value):
    if hasattr(value, "model_fields"):
        return set(value.model_fields)
    found = inspect.signature(value).parameters.values()
    assert not [each for each in found if each.kind is each.VAR_KEYWORD]
    return {each.name for each in found}


def section(text, title):
    """The names that a NumPy-style section lists."""
    body = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", text, re.M | re.S)
    heads = re.findall(r"^\*?(\w[\w, *]*)", body[1], re.M) if body else []
    return set(re.findall(r"\w+", " ".join(heads)))


@pytest.mark.parametrize("value", PUBLIC, ids=PUBLIC.get)
def test_a_public_name_is_documented_as_it_is(value):
    text = inspect.cleandoc(value.__doc__ or "")
    assert text
    if inspect.isclass(value) and issubclass(value, Exception):
        return
    assert ">>> " in text or SHOWN_ELSEWHERE.fullmatch(PUBLIC[value])
    listed = section(text, "Parameters")
    if inspect.isfunction(value):
        assert listed == parameters(value)
    elif listed:
        assert listed <= parameters(value)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run_as_a_user_would_paste_them(
    name, tmp_path_factory, monkeypatch
):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(importlib.import_module(name), globs={}):
        if any("import torch" in each.source for each in test.examples):
            pytest.importorskip("torch")
        if test.examples:
            monkeypatch.chdir(tmp_path_factory.mktemp("example"))
            runner.run(test)
    assert runner.tries
    assert not runner.failures


def test_help_explains_epsilon():
    text = " ".join(pydoc.render_doc(privdl.count, renderer=pydoc.plaintext).split())
    assert re.search(r"epsilon : .* privacy cost .* less noise", text)


def test_help_shows_the_fields_of_a_value_that_was_never_used():
    class Unused(privdl.protocols.Hypothesis):
        more: int = 3

    shown = inspect.signature(Unused).parameters
    assert list(shown) == list(Unused.model_fields) and shown["more"].default == 3


def test_results_share_one_interface(frame, schema):
    site = privdl.SimulatedSite(frame[:2000], schema, privdl.Budget(20), seed=0)
    model = privdl.LogisticRegression(formula="ill ~ age", epsilon=2).fit(site, holdout=0.2).model_
    results = [
        model,
        privdl.evaluate(model, site, epsilon=1),
        privdl.count(site, epsilon=1),
        privdl.describe(site, ["sex"], epsilon=1),
        privdl.difference(site, "ill", by="sex", epsilon=1),
        privdl.survival(site, time="age", event="ill", epsilon=1),
        site.status(),
        privdl.audit.audit([site]),
        privdl.planning.plan(epsilon=1),
        privdl.planning.preview(protocol_named("glm").order(site, 1)),
        privdl.verify.sample(lambda bit: bit, 0, 1, epsilon=1, runs=500),
    ]
    for result in results:
        table = result.to_frame()
        assert isinstance(table, pd.DataFrame) and len(table), type(result)
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False)), type(result)
        assert result._repr_html_().lstrip().startswith("<"), type(result)
        assert " at 0x" not in repr(result)
