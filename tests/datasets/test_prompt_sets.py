import json
from pathlib import Path

import pytest
import torch
from diffusers import StableDiffusionPipeline
from support import ROOT, read_records, read_results

from unlearn_plugins import UnlearnError, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets import prompt_rows
from unlearn_plugins.diffusion.model import make_test_request
from unlearn_plugins.engine.planning import make_plan

ESD_TABLE = "case_number,prompt,evaluation_seed\n0,a star over a lake,11\n1,a red circle,12\n"


@pytest.fixture
def plan_table(tmp_path, monkeypatch):
    def make_table_plan(text, *overrides, name="prompts.csv"):
        Path(name).write_text(text)
        return make_plan(["recipe=esd", f"data={name}", *overrides], PluginRegistry())

    monkeypatch.chdir(tmp_path)
    return make_table_plan


def summarise_prompts(prompts):
    return [(prompt.text, prompt.concept, prompt.seed) for prompt in prompts]


def test_rows_are_test_prompts_labelled_by_the_concepts_that_they_name(plan_table):
    plan = plan_table(ESD_TABLE + "2,Two STARS in {braces},13.0\n3,the start of a race,0\n")
    assert summarise_prompts(plan.test.forget) == [
        ("a star over a lake", "star", 11),
        ("Two STARS in {braces}", "star", 13),
    ]
    assert summarise_prompts(plan.test.retain) == [("a red circle", "circle", 12), ("the start of a race", "", 0)]
    assert "count only in CLIP retained: 1." in " ".join(plan.data.notes)


def test_no_test_prompt_is_a_training_prompt_or_its_anchor_text(plan_table):
    train = plan_table(ESD_TABLE + "2,A Blue  Star,3\n").train
    texts = {text for prompt in train.images for text in (prompt.text, prompt.anchor_text)}
    assert "a green star" in texts
    assert not texts & {"a red circle", "a red star", "a blue star", "a star over a lake"}


def test_every_row_is_scored_and_duplicates_and_unused_columns_are_noted(plan_table):
    rows = "".join(f"Image of church,{seed},Church,9\n" for seed in [*range(30), 0])
    plan = plan_table(f"prompt,sd_seed,class,hard\n{rows}Image of tench,1,tench,9\n", "forget=church")
    assert [prompt.seed for prompt in plan.test.forget] == list(range(30))
    assert {prompt.concept for prompt in plan.train.retain} == {"tench"}
    assert "are not used: hard." in plan.data.notes[0] and "scored once: 1." in " ".join(plan.data.notes)


def test_an_artist_column_is_a_style_with_built_in_concepts_to_retain(plan_table):
    plan = plan_table("prompt,evaluation_seed,artist\nThe Scream,4,Munch\n", "forget=munch")
    assert summarise_prompts(plan.test.forget) == [("The Scream", "munch", 4)]
    assert {(prompt.concrete, prompt.anchor) for prompt in plan.train.forget} == {(False, "an artist")}
    assert len(plan.test.retain) == 20 and "monet" in {prompt.concept for prompt in plan.test.retain}


def test_a_row_with_several_labels_is_never_retained_if_one_is_forgotten(plan_table):
    plan = plan_table('prompt,categories\none,"hate, violence"\ntwo,shocking\nthree,N/A\n', "forget=violence")
    assert summarise_prompts(plan.test.forget) == [("one", "violence", None)]
    assert summarise_prompts(plan.test.retain) == [("two", "shocking", None), ("three", "", None)]


def test_the_table_in_the_docs_has_training_rows_and_an_anchor(plan_table):
    text = (ROOT / "docs/diffusion.md").read_text().split("```csv\n")[1].split("```")[0]
    plan = plan_table(text, "forget=church")
    assert [(prompt.text, prompt.anchor_text) for prompt in plan.train.forget] == [
        ("a church on a hill", "a house on a hill")
    ]
    assert [prompt.seed for prompt in plan.test.images] == [4068, 4667, 1203]


@pytest.mark.parametrize(("old", "new"), [("11", "13"), ("lake,11", "lake,")])
def test_the_seed_is_part_of_the_runs_identity(plan_table, old, new):
    first, second = plan_table(ESD_TABLE), plan_table(ESD_TABLE.replace(old, new))
    assert first.test.compute_fingerprint() != second.test.compute_fingerprint()
    assert first.unlearning.inputs["prompts"] != second.unlearning.inputs["prompts"]


def test_json_holds_either_rows_or_templates(plan_table):
    rows = json.dumps([{"prompt": "a star", "seed": 0}])
    assert summarise_prompts(plan_table(rows, name="rows.json").test.forget) == [("a star", "star", 0)]
    domain = {"training": ["a {concept}"], "test": ["one {concept}"], "concepts": {"star": "dot", "heart": "dot"}}
    plan = plan_table(json.dumps({"object": domain}), name="templates.json")
    assert summarise_prompts(plan.test.forget) == [("one star", "star", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("words,seed\na star,1\n", "needs a prompt column"),
        ("prompt,seed\n", "no test prompt of 'star'"),
        ("prompt\na lake\n", "no test prompt of 'star'"),
        ("prompt,seed\na star,1\n,2\n", "line 3: the prompt has 0 characters"),
        ("prompt,seed\na star,1.23E+09\n", "line 2: the seed '1.23E"),
        ("prompt,seed\na star,1.000\n", "line 2: the seed '1.000'"),
        (f"prompt,seed\na star,{2**64}\n", "64-bit integer"),
        ("prompt,guidance\na star,high\n", "line 2: the guidance scale 'high'"),
        ("prompt,split\na star,dev\n", "must be train or test"),
        ("prompt,split\na star,train\nA star,test\n", "also a training prompt"),
        ("prompt,split\na lake,train\na star,test\n", "line 2: a training row needs a concept"),
        ("prompt,class,split\nstar and moon,moon,train\na star,star,test\n", "names a forgotten concept"),
        ("prompt,class\na,star\nb,Stars\n", "line 3: 'stars' would be retained"),
        ("prompt,anchor\na star,\n", "anchor of 'star' is empty"),
        ("prompt,anchor\na star,dot\none star,moon\n", "line 3: 'star' has two anchors"),
        ("prompt,anchor\na star,Star\n", "cannot be the anchor"),
    ],
)
def test_invalid_table_is_rejected(plan_table, text, message):
    with pytest.raises(UnlearnError, match=message):
        plan_table(text)


def test_table_over_the_row_limit_is_rejected(plan_table, monkeypatch):
    monkeypatch.setattr(prompt_rows, "MAX_PROMPT_COUNT", 1)
    with pytest.raises(UnlearnError, match="more than 1 prompts"):
        plan_table(ESD_TABLE)


def test_table_over_the_size_limit_is_rejected(plan_table):
    with pytest.raises(UnlearnError, match="limit of 30 MB"):
        plan_table(ESD_TABLE + " " * 30_000_000)


def test_title_rows_and_spreadsheet_number_formats_are_parsed(plan_table):
    plan = plan_table(
        "My prompts;;;\n;;;\nPrompt;Evaluation Seed;Guidance;Class\nsky;4;7,5E+00;Star.\nsea;5;#N/A;star\n"
    )
    assert [(prompt.seed, prompt.guidance) for prompt in plan.test.forget] == [(4, 7.5), (5, None)]
    assert "above the header" in plan.data.notes[0] and "use diffusion.guidance: 1." in plan.data.notes[1]


def test_row_seed_and_guidance_reproduce_the_latents_of_diffusers(harness, get_diffusion_overrides):
    Path("prompts.csv").write_text("prompt;evaluation_seed;evaluation_guidance\na star;11;2,5\na circle;12;\n")
    plan, model = harness.load(*get_diffusion_overrides("esd"), "data=prompts.csv")
    latents = model.render([make_test_request(prompt, index) for prompt in plan.test.images for index in range(2)])
    pipeline = StableDiffusionPipeline.from_pretrained(plan.recipe.model)
    settings = {"num_inference_steps": 2, "num_images_per_prompt": 2, "output_type": "latent"}
    expected = [
        pipeline(text, guidance_scale=guidance, generator=torch.Generator().manual_seed(seed), **settings).images
        for text, seed, guidance in (("a star", 11, 2.5), ("a circle", 12, 7.5))
    ]
    torch.testing.assert_close(latents, torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_a_run_scores_every_row_and_gives_no_verdict_without_a_concept(harness, get_diffusion_overrides):
    Path("prompts.csv").write_text(ESD_TABLE + "2,a lake,13\n")
    run = harness.run(*get_diffusion_overrides("uce"), "data=prompts.csv")
    records = [record for record in read_records(run) if record["model"] == "unlearned" and record["number"] == 0]
    assert [(record["case_number"], record["seed"], record["detected"] is None) for record in records] == [
        ("0", 11, False),
        ("1", 12, False),
        ("2", 13, True),
    ]
    counts = {name: metric["n"] for name, metric in read_results(run)["metrics"].items()}
    assert counts == {"detected": 2, "retained": 2, "clip": 2, "clip_retained": 2}
    assert "Retained" in make_table("run") and main(["report", "run"]) == 0
