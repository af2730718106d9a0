"""Converts format 1 documents to format 2, in memory. No other module knows format 1."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from unlearn_plugins.config.identity import ENDPOINT_KEYS, find_changed_keys, select_settings
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.storage.schemas import Results, compute_evaluator_fingerprint
from unlearn_plugins.utils.hashing import compute_fingerprint

Document = dict[str, Any]

_TEMPLATE_INPUTS = ("domains.yaml", "synonyms.yaml", "own wording")
_MME_TOTALS, _MME_CATEGORY_COUNT = ("perception", "cognition", "total"), 14


@cache
def _load_constants() -> Document:
    return yaml.load((files(__package__) / "format-1.yaml").read_bytes(), yaml.CSafeLoader)


def migrate_recipe(recipe: Any) -> Any:
    """A stored recipe lists every key, so one without `train.replay` was trained without replay."""
    if isinstance(recipe, dict) and isinstance(train := recipe.get("train"), dict):
        return recipe | {"train": {"replay": 0} | train}
    return recipe


def migrate_recipe_file(settings: Document) -> Document:
    """For `recipe=FILE`. A stored recipe, or a copy of one, is migrated. A user's own gets the current defaults."""
    train = settings.get("train")
    lists_all_keys = isinstance(train, dict) and train.keys() >= set(_load_constants()["train_keys"])
    return migrate_recipe(settings) if settings.get("format") == 1 and lists_all_keys else settings


def is_replaced_condition(name: str, stored: Any, current: Any) -> bool:
    """Whether the settings that gave the condition `name` the value `stored` in format 1 now give it `current`."""
    if name not in (replacements := _load_constants()["replaced_conditions"]) or stored == current:
        return False
    previous, pattern = replacements[name]
    return stored == previous and isinstance(current, str) and re.fullmatch(pattern, current) is not None


def has_equivalent_conditions(
    results: Results, conditions: Mapping[str, Document], recipe: Recipe, explicit_keys: Collection[str]
) -> bool:
    """Whether `recipe`, whose evaluators have `conditions`, requests no more than the format 1 `results` hold."""
    requested_tasks = {*recipe.eval.tasks, *recipe.task_options}
    unrequested_tasks = {
        name
        for name, key in _load_constants()["added_tasks"].items()
        if key not in explicit_keys and name not in requested_tasks
    }
    return conditions.keys() - unrequested_tasks == results.evaluators.keys() and all(
        is_replaced_condition(key, record.conditions.get(key), conditions[name].get(key))
        for name, record in results.evaluators.items()
        for key in find_changed_keys(record.conditions, conditions[name])
    )


def migrate_inputs(inputs: Document) -> Document:
    constants = _load_constants()
    return {
        **{name: constants["content_digests"].get(digest, digest) for name, digest in inputs.items()},
        "backend": "diffusion" if "prompts" in inputs else "vision-language",
        "fine-tuning": None,
        "previous defaults": constants["previous_defaults"],
    }


def migrate_training(training: Document) -> Document:
    return training | {"artifact_digests": {}, "fine_tuning_digests": {}}


def migrate_results(results: Document, recipe: Recipe, inputs: Document, image_files: list[str]) -> Document:
    """`inputs` is already migrated."""
    is_diffusion = inputs["backend"] == "diffusion"
    task = "concept-generation" if is_diffusion else "concept-vqa"
    conditions = _get_diffusion_conditions(results, inputs) if is_diffusion else _get_vqa_conditions(results, inputs)
    definitions = _get_definitions(results, task)
    evaluators = {
        name: {
            "fingerprint": compute_evaluator_fingerprint(
                results["data"]["test"], *[conditions[task]] * (name == "leaks"), evaluator_conditions
            ),
            "conditions": evaluator_conditions,
            "metrics": [metric["name"] for metric in definitions[name] if metric["name"] in results["metrics"]],
            "files": ["answers.jsonl", *image_files] if name == task else [f"{name}.jsonl"],
        }
        for name, evaluator_conditions in conditions.items()
    }
    accuracy = ", ".join(f"{name} {value:.0f}" for name, value in (results.get("detector_accuracy") or {}).items())
    return {
        **{key: value for key, value in results.items() if key != "evaluation"},
        "label": recipe.label,
        "task": task,
        "definitions": [metric for metrics in definitions.values() for metric in metrics],
        "evaluators": evaluators,
        "sample_type": "images" if is_diffusion else "answers",
        "warnings": [],
        "summary": [("Detector", f"held-out accuracy: {accuracy}")] if accuracy else [],
        "variant": _get_variant(results["settings"], recipe, inputs),
    }


def migrate_attack_results(results: Document) -> Document:
    definitions = [
        metric for metric in _load_constants()["metrics"]["revival"] if metric["name"] in results["thresholds"]
    ]
    unread_keys = ("rank",) if "detected" in results["thresholds"] else ("weights", "generator", "margin")
    settings = {key: value for key, value in results["settings"].items() if key not in unread_keys}
    return results | {"settings": settings, "definitions": definitions}


def _get_vqa_conditions(results: Document, inputs: Document) -> dict[str, Document]:
    evaluation = results["evaluation"]
    templates = [inputs[name] for name in _TEMPLATE_INPUTS if name in inputs]
    limits = [evaluation[key] for key in ("images_per_concept", "description_tokens", "answer_tokens")]
    conditions = {"concept-vqa": {"judge": evaluation["judge"], "questions": compute_fingerprint(templates, limits)}}
    if evaluation["mme"]:
        conditions["mme"] = {"MME data": evaluation["mme"]}
    if evaluation["leaks"]:
        conditions["leaks"] = {"leak questions": evaluation["leaks"]}
    return conditions


def _get_diffusion_conditions(results: Document, inputs: Document) -> dict[str, Document]:
    evaluation = results["evaluation"]
    keys = ("steps", "guidance", "prompts", "images_per_prompt", "detector_side", "detector_images")
    conditions = {
        "judge": evaluation["judge"],
        "questions": compute_fingerprint(inputs["prompts"], {key: evaluation[key] for key in keys}),
        "diffusion.scorer": evaluation["scorer"],
        "diffusion.backbone": evaluation["backbone"],
    }
    return {"concept-generation": conditions}


def _get_definitions(results: Document, task: str) -> dict[str, list[Document]]:
    """By evaluator. A metric that no built-in evaluator defines came from a plugin."""
    names = [task, "mme", "leaks"] if task == "concept-vqa" else [task]
    definitions = {name: list(_load_constants()["metrics"][name]) for name in names}
    known = {metric["name"] for metrics in definitions.values() for metric in metrics}
    definitions[task] += [{"name": name, "heading": name} for name in results["metrics"] if name not in known]
    if "mme" in results and (count := len(results["mme"]["base"]) - len(_MME_TOTALS)) < _MME_CATEGORY_COUNT:
        definitions["mme"] = [definitions["mme"][0] | {"heading": f"MME ({count} of {_MME_CATEGORY_COUNT})"}]
    return definitions


def _get_variant(settings: Document, recipe: Recipe, inputs: Document) -> Document:
    if inputs["backend"] == "diffusion":
        keys = ["diffusion.steps", "diffusion.guidance"]
        if recipe.tune:
            names = ("images_per_prompt", "detector", "backbone", "detector_side", "detector_images")
            keys += [f"diffusion.{name}" for name in names]
    else:
        keys = ["attention", "tiling", "load_in_4bit", "fast."]
        keys += ["sae.", "train.cutoff"] if recipe.sae else [] if recipe.method == "eval" else ["train.", "lora."]
        keys += ["eval.judge", "eval.description_tokens", "eval.answer_tokens"] if recipe.tune else []
        keys += ENDPOINT_KEYS if recipe.train.questions == "endpoint" else ()
    variant = select_settings(recipe, ["options.", "tune.", *keys])
    if "train.epochs" in variant:  # The recipe has the number that `auto` resolved to.
        variant["train.epochs"] = settings["train.epochs"]
    return variant | {key: value for key, value in settings.items() if key in inputs and key not in ("format", "model")}
