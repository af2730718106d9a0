"""Makes an artifact that is a PEFT adapter ready to publish: a model card, and no local path."""

from pathlib import Path

from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.report.collapse import detect_collapse
from unlearn_plugins.report.model_card import CardSubject, render_model_card
from unlearn_plugins.runtime.checkpoint_files import ADAPTER_CONFIG
from unlearn_plugins.storage.documents import decode_records
from unlearn_plugins.storage.private_paths import remove_config_paths
from unlearn_plugins.storage.run_directory import MODEL_CARD_FILE
from unlearn_plugins.storage.schemas import Results
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically


def remove_adapter_paths(artifact: Path) -> None:
    """Call it before the digests are computed. They then omit the card, which needs scores and is written later."""
    if (artifact / ADAPTER_CONFIG).is_file():
        (artifact / MODEL_CARD_FILE).unlink(missing_ok=True)  # PEFT's template, which has the base model's path.
        remove_config_paths(artifact)


def write_adapter_card(plan: Plan, results: Results, files: dict[str, bytes]) -> None:
    """Call it before the first evaluation's `files` are stored. The artifact of a finished run is never modified."""
    run = plan.directory
    if run.is_finished or not (run.artifact / ADAPTER_CONFIG).is_file():
        return
    if MODEL_CARD_FILE in (training := run.read_training())["artifact_digests"]:
        return
    notes = [
        "Load it onto the base model with PeftModel.from_pretrained. Removing the adapter restores the concept.",
        "Merging it into 16-bit weights with PEFT can round the update away. The command unlearn export keeps it.",
    ]
    if run.fine_tuning.exists():
        notes.append("It was trained on a fine-tuned base model. Run.apply merges the run's fine-tuning weights first.")
    if results.model.is_4bit:
        notes.append("It was trained and scored on a base model that was quantized to 4 bits.")
    if not (results.model.tiling or plan.recipe.diffusion):
        notes.append("It was scored with tiling=false. The base model's processor may tile images by default.")
    subject = CardSubject(is_adapter=True, library_name="peft", pipeline_tag=plan.backend.pipeline_tag, notes=notes)
    answers = files.get(plan.evaluation.evaluators[plan.task.name].records_file, b"")
    collapse_reason = detect_collapse(results, lambda: decode_records(answers))
    card = render_model_card(subject, results, plan.recipe, training, collapse_reason)
    write_bytes_atomically(run.artifact / MODEL_CARD_FILE, card.encode())
