"""Which runs share a table, and which share a row."""

import shutil

import pytest
from synthetic_runs import write_run
from table_helpers import read_rows, read_tables, render_table, update_results


def count_runs(runs):
    return {label: row["runs"] for label, row in read_rows(runs).items() if label != "untouched"}


def test_settings_split_rows_and_a_copy_counts_once(runs):
    for seed in (0, 1):
        write_run(runs / f"a{seed}", seed=seed)
    shutil.copytree(runs / "a0", runs / "copy")
    write_run(runs / "b", overrides=["lora.rank=8"])
    tuning = {"chosen": {"train.learning_rate": 1e-4}, "steps": 200, "within_budget": False}
    write_run(runs / "c", overrides=["tune.budget=2"], training={"tuning": tuning, "steps": 16})
    assert {label: (row["runs"], row["tuned"], row["updates"]) for label, row in read_rows(runs).items()} == {
        "untouched": (None, None, None),
        "po (lora.rank=128)": (2, "no", 120),
        "po (lora.rank=8)": (1, "no", 120),
        "po, tuned": (1, "over budget", 16),
    }
    assert "copy: it repeats" in render_table(runs)


@pytest.mark.parametrize(
    ("keys", "values", "overrides", "condition"),
    [
        (["model"], {"fingerprint": "other"}, [], "model"),
        (["data"], {"test_folder": "other"}, [], "test data"),
        (["evaluators", "concept-vqa", "conditions"], {"judge": "other"}, [], "judge"),
        (["evaluators", "leaks", "conditions"], {"leak questions": "other"}, [], "leak questions"),
        ([], {}, ["eval.description_tokens=7"], "questions"),
        (["hardware"], {"dtype": "bfloat16"}, [], "precision"),
    ],
)
def test_runs_with_different_conditions_are_not_pooled(runs, keys, values, overrides, condition):
    write_run(runs / "a")
    update_results(write_run(runs / "b", seed=1, overrides=overrides), *keys, **values)
    assert f"Refused to pool these runs: they differ in {condition}." in render_table(runs)
    assert [table["sections"][0]["rows"][1]["runs"] for table in read_tables(runs)] == [1, 1]


def test_task_condition_does_not_shadow_the_model_fingerprint(runs):
    for seed in (0, 1):
        run = update_results(write_run(runs / str(seed), seed=seed), "model", fingerprint=str(seed))
        update_results(run, "evaluators", "concept-vqa", "conditions", model="the judge's model")
    assert len(read_tables(runs)) == 2


def test_attack_conditions_of_another_table_do_not_split_a_table(runs):
    write_run(runs / "a")
    write_run(runs / "b", "ga", overrides=["eval.leaks=false"])
    other = update_results(write_run(runs / "c"), "model", fingerprint="other")
    update_results(other, "evaluators", "leaks", "conditions", **{"leak questions": "other"})
    assert [len(table["sections"][0]["rows"]) for table in read_tables(runs)] == [3, 2]


def test_resolved_epochs_labels_and_unread_keys_do_not_split_a_row(runs):
    write_run(runs / "auto")
    write_run(runs / "rerun", seed=1, overrides=["train.epochs=8"])
    for rank, concept in enumerate(["banana", "hat"], start=1):
        write_run(runs / f"eval{rank}", "eval", concept, overrides=["label=Custom", f"options.adapter=org/{concept}"])
        write_run(runs / f"sae{rank}", "sauce", concept, overrides=["sae.layer=-2", f"lora.rank={rank}"])
    assert count_runs(runs) == {"po": 2, "Custom": 2, "sauce": 2}


def test_different_training_images_split_a_row(runs):
    for concept, data in (("banana", "v1"), ("banana", "v2"), ("hat", "v2")):
        update_results(write_run(runs / (concept + data), concept=concept), "data", name=data, train=concept + data)
    rows = read_rows(runs)
    assert (rows["po (data=v1)"]["lacks"], rows["po (data=v2)"]["lacks"]) == (["hat"], [])


def test_setting_that_changes_the_training_images_does_not_split_concepts(runs):
    for concept in ("banana", "hat"):
        for budget in (2, 5):
            tuning = {"chosen": {}, "steps": 1, "within_budget": True}
            name = f"{concept}{budget}"
            run = write_run(
                runs / name, concept=concept, overrides=[f"tune.budget={budget}"], training={"tuning": tuning}
            )
            update_results(run, "data", train=name)
    assert list(count_runs(runs).values()) == [2, 2]


def test_labels_name_enough_keys_to_be_distinct(runs):
    for rank, attention in ((8, "sdpa"), (8, "eager"), (16, "sdpa")):
        write_run(runs / f"{rank}{attention}", overrides=[f"lora.rank={rank}", f"attention={attention}"])
    assert ["eager" in label for label in count_runs(runs) if "lora.rank=8" in label] == [True, False]


def test_label_does_not_collide_with_the_base_model(runs):
    write_run(runs / "a", overrides=["label=untouched"])
    assert list(read_rows(runs)) == ["untouched", "untouched #2"]
