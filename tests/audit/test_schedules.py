import json

import pytest

import privdl
from privdl import accounting
from privdl.audit import audit
from privdl.errors import InputError
from privdl.sites.declaring import declaration

HEAD = "mechanism,scale,sensitivity,count,sampling_rate,epsilon,delta,relation,site,purpose\n"


@pytest.fixture
def listed(tmp_path):
    def write(*lines):
        (tmp_path / "releases.csv").write_text(HEAD + "\n".join(lines))
        return tmp_path / "releases.csv"

    return write


def test_the_census_budget(tmp_path, run):
    (tmp_path / "c.json").write_text(json.dumps([{"mechanism": "zcdp", "rho": "293764/114921"}]))
    result = run(f"audit {tmp_path}/c.json --delta 1e-10 --json")
    assert (round(result["epsilon"], 2), result["delta"], result["findings"]) == (17.14, 1e-10, [])


def test_a_file_is_a_fixed_schedule_with_the_adaptive_figure_beside_it(listed, run):
    path = listed("gaussian,10,1,20,,,,,a,x", "laplace,10,1,30,,,,,b,x", "laplace,5,1,1,,,,,,y")
    a, b, both = rows = accounting.read_releases(path)
    result = audit(path, delta=1e-5)
    assert result.epsilon == accounting.epsilon(rows, 1e-5)
    assert result.if_adaptive.epsilon == accounting.adaptive_epsilon(rows, 1e-5) > result.epsilon
    assert result.tradeoff() == accounting.tradeoff(rows, [0.01, 0.1])
    assert result.by_purpose[0]["epsilon"] == accounting.epsilon([a, b], 1e-5)
    worst = max(accounting.epsilon([row, both], 1e-5) for row in (a, b))
    assert audit(path, delta=1e-5, disjoint=True).epsilon == worst < result.epsilon
    printed = run(f"audit {path}")
    for words in ("fixed in advance", "read as add/remove", "adaptively", "priced at delta 1e-06"):
        assert words in printed


def test_pure_releases_need_no_delta_and_add_to_a_ledger(listed, make):
    result = audit([listed("laplace,20,1,20,,,,,north,"), make("north", 0.1)])
    assert (result.epsilon, result.delta, result.basis) == (1.1, 0, "if fixed in advance")
    both = [accounting.Laplace(20, 1, count=20), accounting.Pure(0.1)]
    assert result.tradeoff() == pytest.approx(accounting.tradeoff(both, [0.01, 0.1]))


@pytest.mark.parametrize(
    ("line", "wrong"),
    [
        ("laplace,2,1,1,,0.1,,,,", True),
        ("laplace,3,1,1,,0.3333,,,,", False),
        ("laplace,10,1,3,,0.1,,,,", False),
        ("laplace,10,1,3,,0.09,,,,", True),
        ("gaussian,4.23,1,1,,1,1e-6,,,", False),
        ("gaussian,4.1,1,1,,1,1e-6,,,", True),
        ("gaussian,1.1,1,10000,0.01,5.2,1e-5,,,", False),
        ("gaussian,1.1,1,10000,0.01,3,1e-5,,,", True),
    ],
)
def test_a_claim_is_checked_against_the_noise(listed, line, wrong):
    assert ["row 1 claims" in text for text in audit(listed(line)).findings] == [True] * wrong


def test_findings_name_the_release_and_give_the_headline_figure(listed):
    claim, total = audit(listed("laplace,0.7,1,1,,0.5,,,north,total pay"), limit=1).findings
    assert claim.startswith("north: row 1 (total pay) claims epsilon 0.5")
    assert total == "The total, epsilon 1.42858, is over the limit of 1."


def test_a_total_just_over_the_limit_is_not_printed_as_the_limit(listed):
    (finding,) = audit(listed("pure,,,1,,1.00000001,,,north,"), limit=1).findings
    assert "epsilon 1.00001," in finding


@pytest.mark.parametrize("site", ["a", "b"])
def test_mixed_relations(listed, site):
    path = listed("laplace,1,1,1,,,,,a,", f"laplace,1,1,1,,,,replace,{site},")
    assert "neighbouring relations" in audit(path).findings[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("releases.csv --delta 0", "No epsilon covers"),
        ("releases.csv --delta 2", "delta must be"),
        ("releases.csv --limit nan", "limit must be"),
        ("releases.csv ./releases.csv", "twice"),
        ("releases.csv --csv releases.csv", "would replace"),
        (f"releases.csv --receipt {'a' * 64}", "against a ledger"),
        ("north --receipt abc", "64 hexadecimal"),
        ("absent.csv", "No such file"),
        (".", "not a site"),
    ],
)
def test_bad_input_exits_2(listed, files, make, run, arguments, cause):
    listed("gaussian,1,1,1,,,,,,")
    make("north")
    assert cause in run(f"audit {arguments}", 2)


def test_a_ledger_and_a_file_are_one_account_under_one_budget(listed, make, files, run):
    north = make("north", 1.2)
    within = audit([north, listed("pure,,,1,,0.5,,,North,")])
    assert [(s["site"], s["epsilon"], s["left"]) for s in within.sites] == [("north", 1.7, 0.3)]
    assert within.verdict.startswith("Within every site's budget")
    listed("pure,,,1,,0.5,,,north,", "pure,,,1,,0.5,,,,")  # A row at no site may be at this one.
    over = run("audit north releases.csv --limit 9 --json", 1)
    assert (over["sites"][0]["epsilon"], over["sites"][0]["left"]) == (2.2, 0)
    assert "north: over its budget" in over["findings"][0] and "Over budget" in over["verdict"]


def test_files_are_held_to_the_delta_of_the_budget(listed, make):
    north = make("north", 1)
    # 1.09 at the usual delta of 1e-6, and 0.95 at the budget's 1e-5.
    assert not audit([north, listed("gaussian,3.9,1,1,,,,,north,")]).findings
    assert "over its budget" in audit([north, listed("approx,,,1,,0.1,1e-4,,north,")]).findings[0]
    assert "relations" in audit([north, listed("pure,,,1,,0.1,,replace,north,")]).findings[0]


def test_the_output_says_when_poisson_sampling_is_assumed(listed, run):
    assert "Poisson" in run(f"audit {listed('gaussian,1,1,9,0.1,,,,,')}")
    assert "Poisson" not in run(f"audit {listed('gaussian,1,1,9,,,,,,')}")


def test_units_and_partitions_across_sources(make):
    north, pure = make("north", 0.5), {"mechanism": "pure", "epsilon": 1}
    with pytest.raises(InputError, match="'person-day'"):
        audit([north, pure | {"unit": "user-day"}])
    assert audit([north, pure | {"unit": "user-day", "units_per_person": 2}]).epsilon == 2.5
    folds = [pure | {"partition": "fold=1"}, pure | {"partition": "fold=2"}]
    assert audit(folds).epsilon == 1
    assert audit([folds[:1], folds[1:]]).epsilon == 2  # Two teams' folds need not be one split.


def test_files_named_after_a_ledger_are_all_its_own(make, files):
    north = make("north wing", 1)
    for year in ("2025", "2026"):
        (files / year).mkdir()
        (files / year / "North_wing.csv").write_text("mechanism,epsilon\npure,0.75\n")
    result = audit([north, *files.glob("20*/*.csv"), make("south")], disjoint=True)
    assert result.epsilon == 2.5 and "over its budget" in result.findings[0]


@pytest.mark.parametrize(
    "site", ["All sites", "both", '"north, south"', "south & North", "North Hospital", "n/a", "-"]
)
def test_a_site_that_may_include_another_escapes_no_budget(listed, make, site):
    north, path = make("north", 1), listed(f"pure,,,1,,1.5,,,{site},", "pure,,,1,,0.1,,,north,")
    for attempt in (lambda: audit([north, path]), lambda: declaration(north.ledger, path)):
        with pytest.raises(InputError, match="could mean or include 'north'"):
            attempt()


def test_other_sites_may_have_such_words_in_their_names(listed, make):
    path = listed("pure,,,1,,1.5,,,north east,", "pure,,,1,,1.5,,,Mother & Child Hospital,")
    assert not audit([make("north", 1), path]).findings


def test_a_budget_has_its_relation_before_anything_is_spent():
    schema = privdl.Schema.of({"age": {"range": [0, 100]}})
    privacy = privdl.ExampleLevel(neighbours="replace-one")
    site = privdl.Site({"age": [1]}, schema, privdl.Budget(3), name="west", privacy=privacy)
    doubles = {"mechanism": "pure", "epsilon": 2, "site": "west"}
    assert "relations" in audit([site, doubles]).findings[0]
    assert not audit([site, doubles | {"relation": "replace"}]).findings


def test_tuning_has_the_relation_of_its_runs():
    tuning = accounting.RepeatAndSelect([accounting.Gaussian(5, 1, relation="replace")], 10, 1)
    assert "relations" in audit([tuning, accounting.Laplace(1, 1)]).findings[0]


def test_an_analysts_release_at_no_site_adds_to_each_disjoint_one(listed):
    found = audit(listed("pure,,,1,,1.5,,,,", "pure,,,1,,1,,,north,"), disjoint=True)
    assert [(line["releases"], line["epsilon"]) for line in found.by_analyst] == [(2, 2.5)]
