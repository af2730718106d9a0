"""The conformance kit's recipe overrides, tiny model and data for each backend."""

from functools import cache
from pathlib import Path

from unlearn_plugins.core.method import Method
from unlearn_plugins.datasets.prompts import read_prompts
from unlearn_plugins.diffusion.methods import TrainingOptions
from unlearn_plugins.testing.tiny import save_idefics3, write_images
lazy from unlearn_plugins.diffusion.tiny import build_random_pipeline

_LAYER_COUNT = 9  # RMU's default options.layer is 7.
_CONCEPTS = {"object": ["star", "heart"], "color": ["red", "green"]}
# A method's own recipe may name a preset for another model.
_COMMON_OVERRIDES = "preset=default forget=star device=cpu dtype=float32 threads=1"
# With dropout, the fast and plain paths would drop different elements. Replay would hide a loss with no gradient.
_VISION_LANGUAGE_OVERRIDES = """
    eval.description_tokens=4 eval.answer_tokens=2 lora.rank=4 lora.alpha=8 lora.dropout=0
    train.epochs=1 train.batch_size=6 train.learning_rate=1e-3 train.warmup=0 train.rehearsal=false train.replay=0
    sae.steps=30 sae.batch_size=64 sae.warmup_steps=2 sae.buffer_images=4 sae.learning_rate=1e-2
"""


def get_tiny_settings(method: type[Method], directory: Path) -> list[str]:
    """Returns recipe overrides for a short fit. The model and data that they name are saved in `directory`."""
    if method.kind == "diffusion":
        schedule = "options.steps=3 options.learning_rate=1e-3" * issubclass(method.options_type, TrainingOptions)
        overrides = f"{_COMMON_OVERRIDES} data=shapes diffusion.steps=2 {schedule}"
        return [*overrides.split(), f"model={save_tiny_pipeline(directory)}"]
    model, data = save_tiny_vision_language(directory)
    return [*f"{_COMMON_OVERRIDES} {_VISION_LANGUAGE_OVERRIDES}".split(), f"model={model}", f"data={data}"]


@cache
def save_tiny_vision_language(directory: Path) -> tuple[Path, Path]:
    """Returns the model directory and the data directory."""
    return save_idefics3(directory / "model", layers=_LAYER_COUNT), write_images(directory / "data", _CONCEPTS, test=1)


@cache
def save_tiny_pipeline(directory: Path) -> Path:
    pipeline = build_random_pipeline(prompt.text for split in read_prompts("shapes") for prompt in split)
    pipeline.save_pretrained(directory / "pipeline")
    return directory / "pipeline"
