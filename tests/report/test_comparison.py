"""Sections, duplicate runs, columns and costs."""

import re

from synthetic_runs import make_estimate, write_run
from table_helpers import add_metric, read_rows, read_sections, render_table, update_results

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate


def test_sections_pool_concepts_by_domain_and_kind(runs):
    for concept, domain, forgotten_count in (("red", "color", 8), ("glass", "material", 12), ("hat", "object", 16)):
        write_run(
            runs / f"po-{concept}", "po", concept, domain, success_counts={"ua_g": forgotten_count, "degenerate": 1}
        )
        write_run(runs / f"ga-{concept}", "ga", concept, domain, success_counts={"ira": 4})
    write_run(runs / "kl-hat", "kl", "hat", success_counts={"ua_g": 20})
    sections = read_sections(runs)
    assert list(sections) == [
        "Object (concrete): hat",
        "Color (abstract): red",
        "Material (abstract): glass",
        "Abstract concepts: red, glass",
        "All concepts: hat, red, glass",
    ]
    rows = sections["All concepts: hat, red, glass"]
    assert rows["po"]["metrics"]["ua_g"] == make_estimate(36, 60).model_dump()
    assert rows["po"]["metrics"]["cra"] == make_estimate(10).model_dump()  # The same images for all concepts.
    assert rows["po"]["metrics"]["harmonic_mean"]["value"] == round(2 * 55 * 50 / 105, 1)
    assert (rows["po"]["metrics"]["mme"], rows["untouched"]["metrics"]["ua_g"]["value"]) == (None, 0)
    assert rows["po"]["best"][:4] == ["ua_g", "ira", "harmonic_mean", "degenerate"]
    assert (rows["kl"]["lacks"], rows["kl"]["best"], rows["ga"]["best"]) == (["red", "glass"], [], [])
    assert list(read_sections(runs, "--by=all")) == ["All concepts: hat, red, glass"]
    assert re.search(r"\n  po +60.0\*\[47, 71\] .* not run ", render_table(runs, "--by=all"))
    assert "| po | **60.0** [47, 71] |" in render_table(runs, "--format=markdown")


def test_fit_seconds_exclude_shared_work(runs):
    write_run(runs / "a", training={"shared_seconds": 4})
    assert read_sections(runs)["Object (concrete): banana"]["po"]["fit_seconds"] == 6


def test_duplicate_with_more_metrics_is_kept(runs):
    write_run(runs / "a")
    update_results(write_run(runs / "deeper/b"), "metrics", mme=Estimate(value=95))
    assert read_rows(runs)["po"]["metrics"]["mme"]["value"] == 95


def test_metric_of_a_skipped_attack_is_not_run(runs):
    write_run(runs / "a", "ga")
    write_run(runs / "b", overrides=["eval.leaks=false"])
    rows = read_rows(runs)
    assert rows["ga"]["metrics"]["leak_choice"] == rows["po"]["metrics"]["ira"] == make_estimate(10).model_dump()
    assert rows["po"]["metrics"]["leak_choice"] is None


def test_h_mean_includes_a_zero_metric_that_is_hidden_at_zero(runs):
    metric = Metric("recall", list, direction="lower", role="forgetting", hidden_at_zero=True)
    add_metric(write_run(runs / "a"), metric, make_estimate(0))
    forgetting = (50 + 50 + 100) / 3
    expected = round(2 * forgetting * 50 / (forgetting + 50), 1)
    assert read_rows(runs)["po"]["metrics"]["harmonic_mean"]["value"] == expected
