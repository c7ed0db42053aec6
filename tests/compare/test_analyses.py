from functools import partial

import pytest

import privdl
from privdl.compare import compare_analysis


def test_noise_and_sampling_error_are_what_theory_says(frame, schema):
    """Seeded. Each tolerance is three standard errors."""

    def analysis(sites, epsilon):
        return {"rows": privdl.count(sites, epsilon=epsilon).value}

    found = compare_analysis(frame, schema, analysis, epsilons=[0.1, 0.01, 1], runs=40)
    table = found.to_frame()
    assert table.exact.tolist() == [4000] * 3
    assert table.sampling_error[0] == pytest.approx(4000**0.5, rel=0.4)
    assert table.noise.tolist() == pytest.approx([141, 14.1, 1.36], rel=0.55)
    assert found.enough_epsilon() == found.enough_epsilon("rows") == 0.1
    assert "stops mattering at epsilon 0.1" in repr(found)


def test_it_names_each_number_of_a_result(frame, schema):
    means = partial(privdl.mean, column="age", by="sex")
    found = compare_analysis(frame, schema, means, epsilons=[0.01], runs=2, sites=2)
    exact = found.to_frame().set_index("number").exact
    assert exact["mean of age by sex, Male"] == pytest.approx(frame.age[frame.sex == "Male"].mean())
    assert found.enough_epsilon() is None


def test_a_result_without_numbers_is_refused(frame, schema):
    with pytest.raises(privdl.InputError, match="returned a str"):
        compare_analysis(frame, schema, lambda sites, epsilon: "done", epsilons=[1])


@pytest.mark.parametrize(
    ("analysis", "options", "call"),
    [
        (lambda sites, e: {}, {}, r"epsilon=\.\.\.\)"),
        (lambda sites, epsilon: {}, {"delta": 1e-6}, "delta="),
        (lambda sites, epsilon: {}, {"shared": True, "sites": 3}, "shared="),
    ],
)
def test_an_analysis_is_told_which_parameters_it_needs(frame, schema, analysis, options, call):
    with pytest.raises(privdl.InputError, match=call):
        compare_analysis(frame, schema, analysis, epsilons=[1], **options)


def test_each_site_is_compared_with_itself(frame, schema):
    counts = partial(privdl.count, by="site")
    found = compare_analysis([frame[:1000], frame[1000:]], schema, counts, epsilons=[1], runs=2)
    table = found.to_frame()[:2]
    assert table.private.tolist() == pytest.approx([1000, 3000], abs=20)
    assert table.exact.tolist() == [1000, 3000] and (table.ratio < 0.5).all()


def test_a_run_that_gives_no_number_is_not_left_out(frame, schema):
    def guarded(sites, epsilon):
        rows = privdl.count(sites, epsilon=epsilon).value
        return {"rows": rows if rows >= 4000 else float("nan")}

    assert compare_analysis(frame, schema, guarded, epsilons=[1]).enough_epsilon() is None
