import gc
import json
import shutil
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from unlearn_plugins import LossMethod, Question, UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.core.export import ComparedAnswer, ExpectedAnswer
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.engine.export_check import SAMPLE_SIZE, sample_stored_answers, validate_agreement
from unlearn_plugins.engine.stored_images import StoredImages
from unlearn_plugins.vlm.backend import VisionLanguageBackend
from unlearn_plugins.vlm.export_check import _TieBreaker, is_consistent

SETTINGS = ["train.learning_rate=1e-2", "eval.images_per_concept=1"]


class LetterChat:
    """Token 0 ends a reply, and tokens 1 to 26 are letters."""

    end_tokens = frozenset([0])

    def decode_reply(self, ids):
        return Reply("".join(chr(96 + token) for token in ids if token), 0 not in ids)


def make_answers(*groups):
    """Each group is a count, an agreement and whether unlearning changed the answer."""
    question, reply = Question(None, "What?", 4), Reply("a", False)
    return [
        ComparedAnswer(ExpectedAnswer(question, reply, is_changed), "b", agreement)
        for count, agreement, is_changed in groups
        for _ in range(count)
    ]


def lose_update(monkeypatch):
    monkeypatch.setattr(LossMethod, "merge", classmethod(lambda cls, network, artifact, dtype: network.to(dtype)))


def assert_export_fails(capsys, message, *arguments):
    before = set(Path().iterdir())
    assert main(["export", "run", "failed", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        (Reply("No.", False), Reply("No.", False), True),
        (Reply("No", False), Reply("No, a banana.", False), False),
        (Reply("A caf\ufffd", True), Reply("A café.", False), True),
        (Reply("A red hat.", False), Reply("A red", True), True),
        (Reply("A red hat.", False), Reply("A blue", True), False),
        (Reply("", True), Reply("No.", False), False),
        (Reply("\ufffd", True), Reply("No.", False), False),
    ],
)
def test_only_a_truncated_reply_may_be_a_prefix(actual, expected, result):
    assert is_consistent(actual, expected) is result


@pytest.mark.parametrize(("tolerance", "token"), [(0, 1), (0.33, 1), (0.34, 2)])
def test_a_tie_is_a_gap_within_the_tolerance(tolerance, token):
    """The logits' standard deviation is sqrt((100 + 81 - 19**2 / 20) / 19) = 2.93, so a gap of 1 is 0.3415 of it."""
    logits = torch.tensor([[0.0, 10, 9] + [0] * 17])
    scores = _TieBreaker(LetterChat(), Reply("b", False), tolerance * 1.01)(None, logits)
    assert scores.argmax() == token


@pytest.mark.parametrize(
    ("groups", "is_full_precision", "is_accepted"),
    [
        ([(12, "rounding", True)], True, True),
        ([(11, "identical", True), (1, "different", True)], True, False),
        ([(9, "identical", True), (3, "different", True)], False, True),
        ([(8, "identical", True), (4, "different", False)], False, False),
        ([(10, "identical", False), (2, "different", True)], False, False),
    ],
)
def test_the_number_of_different_answers_is_limited(groups, is_full_precision, is_accepted):
    if is_accepted:
        assert validate_agreement(make_answers(*groups), is_full_precision=is_full_precision) is None
    else:
        with pytest.raises(UnlearnError, match="the run answered 'a', and the export 'b'"):
            validate_agreement(make_answers(*groups), is_full_precision=is_full_precision)


@pytest.mark.slow
def test_an_export_that_lost_the_update_is_refused(harness, monkeypatch, capsys):
    evaluation = harness.run("train.learning_rate=1e-2").get_evaluation()
    sample = sample_stored_answers(evaluation, StoredImages(evaluation.read_recipe()))
    concepts = [answer.question.image.concept for answer in sample]
    assert len(sample) == SAMPLE_SIZE and concepts.count("banana") == 4 and "hat" in concepts
    assert main(["export", "run", "exact"]) == 0
    assert "stored answers: of 12 answers, 12 identical" in capsys.readouterr().out
    assert main(["export", "run", "rounded", "--dtype=bfloat16"]) == 0
    assert "and 0 different" in capsys.readouterr().out
    lose_update(monkeypatch)
    for dtype in ("float32", "bfloat16"):
        assert_export_fails(capsys, "does not behave like the run", f"--dtype={dtype}")
    assert main(["export", "run", "unchecked", "--no-check"]) == 0
    assert "were not compared" in Path("unchecked/README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["tiling", "missing tensor"])
def test_a_fault_in_the_written_files_is_found(harness, monkeypatch, capsys, fault):
    harness.run("eval.images_per_concept=1")
    export_model = VisionLanguageBackend.export_model

    def export_with_fault(self, model, network, directory):
        export_model(self, model, network, directory)
        if fault == "tiling":
            shutil.copy(harness.model_directory / "processor_config.json", directory)
        else:
            tensors = load_file(directory / "model.safetensors")
            tensors.popitem()
            save_file(tensors, directory / "model.safetensors", {"format": "pt"})

    monkeypatch.setattr(VisionLanguageBackend, "export_model", export_with_fault)
    assert_export_fails(capsys, "does not behave" if fault == "tiling" else "do not match its architecture")


@pytest.mark.slow
def test_without_the_images_the_runs_model_is_the_reference(harness, monkeypatch, capsys):
    harness.run(*SETTINGS, f"data={shutil.copytree(harness.data, harness.directory / 'photos')}")
    Path("photos").rename("moved")
    assert main(["export", "run", "found", "data=moved"]) == 0
    assert "stored answers" in capsys.readouterr().out
    for path in Path("moved/test/object/banana").iterdir():
        path.write_bytes(path.read_bytes() + b"changed")
    assert main(["export", "run", "changed", "data=moved"]) == 0
    assert "synthetic images" in capsys.readouterr().out
    assert main(["export", "run", "gone"]) == 0
    assert "synthetic images" in Path("gone/README.md").read_text()
    lose_update(monkeypatch)
    assert_export_fails(capsys, "does not behave like the run")


@pytest.mark.slow
def test_one_model_is_in_memory_at_a_time(harness, monkeypatch):
    harness.run(*SETTINGS)
    from_pretrained, weights, live_counts = PreTrainedModel.from_pretrained.__func__, [], []

    def load_and_count(cls, *arguments, **settings):
        live_counts.append(sum(weight() is not None for weight in weights))
        loaded = from_pretrained(cls, *arguments, **settings)
        weights.extend(map(weakref.ref, (loaded[0] if isinstance(loaded, tuple) else loaded).parameters()))
        return loaded

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(load_and_count))
    gc.disable()
    try:
        assert main(["export", "run", "merged", "data=missing"]) == 0
    finally:
        gc.enable()
    assert live_counts == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("tiling", [False, True])
def test_a_changed_tiling_is_reported(harness, capsys, tiling):
    harness.run(*SETTINGS, f"tiling={tiling}")
    assert main(["export", "run", "merged"]) == 0
    config = json.loads(Path("merged/processor_config.json").read_text())
    assert config["image_processor"]["do_image_splitting"] is tiling
    for text in (capsys.readouterr().out, Path("merged/README.md").read_text()):
        assert ("do_image_splitting from True to False" in text) is not tiling
        assert ("tiling is changed" in text) is not tiling
