"""The demo's steps."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from privdl.audit import Audit, audit
from privdl.compare import Comparison, compare
from privdl.compare.scoring import scores, targets
from privdl.core.budget import Budget
from privdl.demo.data import CREDIT, HERE, load_adult
from privdl.errors import BudgetExceeded, InputError, validating
from privdl.ingest.intake import read_table
from privdl.protocols.boosting import Boosting
from privdl.protocols.statistics import count
from privdl.queries.plan import Progress
from privdl.report.page import render
from privdl.sites import Site
from privdl.writing import replacing

SITES = ("north", "south", "west")


@dataclass(frozen=True)
class DemoResults:
    steps: list[str]
    comparison: Comparison
    audit: Audit
    report: Path


def run(folder: Path, say: Callable[[str], None], progress: Progress | None = None) -> DemoResults:
    """Write sites, a model and `report.html` to `folder`, which must be absent or empty."""
    with validating(f"Cannot create {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give another --out, or delete it.")
    steps = []

    def step(text: str) -> None:
        steps.append(text)
        say(text)

    train, test, schema = load_adult()
    shutil.copy(HERE / "adult.toml", folder / "schema.toml")
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    parts = [train[i :: len(SITES)] for i in range(len(SITES))]
    sites = [
        Site.create(folder / name, part, schema, Budget(2, 1e-6))
        for name, part in zip(SITES, parts, strict=True)
    ]
    step(f"Made the sites {', '.join(SITES)}, each with a budget of epsilon 2, delta 1e-06.")

    women = count(sites, where={"sex": "Female"}, epsilon=0.1, analyst="demo")
    low, high = women.interval()
    step(
        f"Counted {women.value:,.0f} women (95% interval {low:,.0f} to {high:,.0f}) at epsilon 0.1."
    )

    model = Boosting().fit(sites, 1, 1e-6, analyst="demo")
    model.save(folder / "model.json")
    truth = targets(read_table(test, schema))
    auc = scores(schema, truth, model.predict_proba(test))["auc"]
    step(f"Trained boosting with {model.guarantee}. Its AUC on public test rows is {auc:.3f}.")

    try:
        Boosting().fit(sites, 1, analyst="demo")
    except BudgetExceeded as refusal:
        step(f"A second fit was refused, and charged nothing. {refusal}")

    comparison = compare(
        parts, schema, test, epsilons=(0.05, 0.15, 0.5, 1, 2), delta=1e-6, runs=3, progress=progress
    )
    # Each row was dealt to one site, and the model holds the receipts of its training.
    spending = audit(sites, receipts=folder / "model.json", disjoint=True)
    context = comparison.page_context() | spending.page_context()
    with replacing(folder / "report.html") as file:
        file.write(render("demo.html", steps=steps, credit=CREDIT, **context))
    return DemoResults(steps, comparison, spending, folder / "report.html")
