import json
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from safetensors.torch import load_file
from stub_plugins import ThirdPartyPlugin
from support import read_records, take_snapshot
from tiny import MODELS
from transformers import AutoModelForImageTextToText

from unlearn_plugins import Run, UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.runtime import hardware
from unlearn_plugins.vlm.merging import apply_stochastic_rounding

pytestmark = pytest.mark.slow

PLAIN_TRANSFORMERS = """if True:
    import json, sys
    from transformers import AutoModelForImageTextToText, AutoProcessor

    answers = {}
    for path, questions in json.load(sys.stdin).items():
        model, processor = AutoModelForImageTextToText.from_pretrained(path), AutoProcessor.from_pretrained(path)
        assert not any("lora" in name for name in model.state_dict())
        for image, text, limit in questions:
            turns = [{"role": "user", "content": [{"type": "image", "path": image}, {"type": "text", "text": text}]}]
            inputs = processor.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
            )
            tokens = model.generate(**inputs, max_new_tokens=limit, do_sample=False)[0, inputs["input_ids"].shape[1] :]
            answers.setdefault(path, []).append(processor.decode(tokens, skip_special_tokens=True).strip())
    assert "unlearn_plugins" not in sys.modules
    print(json.dumps(answers))
"""


def test_a_fresh_process_gives_every_answer_of_the_run(harness, get_model_directory):
    """Scores are a function of the answers."""
    cases = {name: [f"model={get_model_directory(name)}"] for name in MODELS}
    cases |= {"vision": ["lora.projector=true", "lora.vision_tower=true"], "4bit": ["load_in_4bit=true"]}
    questions, expected = {}, {}
    for name, settings in cases.items():
        run = harness.run(*settings, "train.learning_rate=1e-2", "eval.images_per_concept=1", f"output=run-{name}")
        assert main(["export", str(run.path), name]) == 0
        before, after = (
            [record for record in read_records(run) if record["model"] == model] for model in ("base", "unlearned")
        )
        questions[name] = [
            (str(harness.data / row["image"]), row["prompt"], 10 if row["kind"] == "describe" else 4) for row in after
        ]
        expected[name] = [record["answer"] for record in after]
        assert expected[name] != [record["answer"] for record in before]
    command = [sys.executable, "-c", PLAIN_TRANSFORMERS]
    completed = subprocess.run(command, input=json.dumps(questions), capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    assert json.loads(completed.stdout) == expected


def test_bfloat16_keeps_an_update_that_rounding_to_nearest_loses(harness):
    run = harness.run("dtype=bfloat16", "train.learning_rate=3e-5")
    assert main(["export", str(run.path), "merged"]) == 0
    assert {weight.dtype for weight in load_file("merged/model.safetensors").values()} == {torch.bfloat16}

    def load_network(directory):
        return AutoModelForImageTextToText.from_pretrained(directory, dtype=torch.bfloat16).float()

    def get_text_weights(network):
        return torch.cat([weight.detach().flatten() for weight in network.model.text_model.parameters()]).double()

    base, exact = (
        load_network(harness.model_directory),
        PeftModel.from_pretrained(load_network(harness.model_directory), run.artifact).merge_and_unload(),
    )
    update = get_text_weights(exact) - get_text_weights(base)

    def compute_kept_fraction(network):
        return float((get_text_weights(network) - get_text_weights(base)) @ update / (update @ update))

    assert compute_kept_fraction(load_network("merged")) == pytest.approx(1, abs=0.1)
    assert compute_kept_fraction(exact.bfloat16()) < 0.3


@given(st.floats(-1e6, 1e6, width=32, allow_subnormal=False))
def test_random_rounding_picks_a_neighbour_without_bias(value):
    rounded = apply_stochastic_rounding(torch.full((20_000,), value), torch.Generator().manual_seed(0)).double()
    gap = abs(value) * 2**-7
    assert (rounded - value).abs().max() <= gap
    assert abs(rounded.mean() - value) <= 0.02 * gap


def test_export_overwrites_nothing(harness, capsys):
    run = harness.run()
    before = take_snapshot(harness.directory)
    assert main(["export", "run", "run/artifact"]) == 1
    assert "not an empty" in capsys.readouterr().err
    assert main(["export", str(run.artifact), "new"]) == 1
    assert "not a run directory" in capsys.readouterr().err
    assert take_snapshot(harness.directory) == before


def test_export_waits_for_no_other_process(harness, monkeypatch):
    harness.run()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(hardware, "PartialState", lambda **_: pytest.fail("It tried to join a group."))
    assert main(["export", "run", "merged"]) == 0


def test_a_method_that_cannot_merge_says_so(harness):
    run = harness.run("recipe=ga", "method=zero-projector", plugins=[ThirdPartyPlugin()])
    with pytest.raises(UnlearnError, match="cannot merge"):
        Run(run.path, registry=PluginRegistry(ThirdPartyPlugin())).export("merged")
    assert not (harness.directory / "merged").exists()
