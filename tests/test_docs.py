"""The manual's examples run as written, and its links lead somewhere."""

import pkgutil
import re
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

import privdl.core
from privdl.cli.app import application, main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
WITH_DEMO = [
    ROOT / "docs" / f"{name}.md"
    for name in ("start", "analyst", "studies", "synthetic", "custodian")
]
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "example"})


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.raises(SystemExit, match="0"):
        main(["demo", "--out", str(folder)])
    return folder


@pytest.mark.parametrize("page", WITH_DEMO, ids=lambda p: p.name)
def test_commands_run(page, demo, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "demo")
    lines = "".join(blocks(page, "sh")).splitlines()
    assert lines
    for line in lines:
        if line != "privdl demo --out demo":  # The fixture has run it.
            run(line.removeprefix("privdl "))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_files_and_tests_that_a_page_names_exist(page):
    text = page.read_text("utf-8")
    for name in re.findall(r"\b(\w+/[\w/]+\.py)\b", text):
        assert (ROOT / name).exists() or (ROOT / "privdl" / name).exists(), name
    tests = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests, name


def test_the_reading_order_has_every_module_of_the_core():
    order = re.findall(r"^\d\. .*", privdl.core.__doc__, re.M)
    assert "\n".join(order) in ARCHITECTURE
    modules = {module.name for module in pkgutil.iter_modules(privdl.core.__path__)}
    assert set(re.findall(r"`(\w+)`", "".join(order))) == modules


def test_the_core_is_as_long_as_the_manual_says():
    files = [*ROOT.glob("privdl/core/**/*.py"), *ROOT.glob("mechanisms/**/*.py")]
    lines = sum(file.read_text("utf-8").count("\n") for file in files)
    stated = re.search(r"the mechanisms are ([\d,]+) lines", ARCHITECTURE)[1]
    assert int(stated.replace(",", "")) == pytest.approx(lines, rel=0.05)


def options(command):
    own = {name for parameter in command.params for name in parameter.opts}
    return own.union(*map(options, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_names_and_options_that_a_page_gives_exist(page):
    text = page.read_text("utf-8")
    for name in re.findall(r"(?<![\w/-])privdl(?:\.[A-Za-z_]\w*)+", text):
        pkgutil.resolve_name(name)
    ours = [line for line in text.splitlines() if "benchmarks/" not in line]
    if page.name not in ("benchmarks.md", "CONTRIBUTING.md"):  # These run other programs.
        given = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", "\n".join(ours)))
        assert given - {"--help"} <= options(get_command(application()))
