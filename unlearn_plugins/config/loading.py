"""Builds a recipe from its preset, its method's defaults, its file and overrides, in ascending order of priority."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from unlearn_plugins.config.schema import Recipe, flatten_settings
from unlearn_plugins.config.settings import (
    Overrides,
    Settings,
    merge_settings,
    nest_value,
    parse_overrides,
    read_settings,
)
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error

_BUILT_IN_DIRECTORY = Path(str(files("unlearn_plugins.recipes")))
_SENSITIVE_KEYS = ("endpoint", "endpoint.url", "endpoint.key_variable", "options.url", "options.key_variable")
# Abbreviations, and the names that Transformers and PEFT use. Spelling similarity does not find these.
_ALIASES = {
    "train.learning_rate": ("lr", "rate"),
    "train.epochs": ("ep", "n_epochs", "num_epochs", "max_epochs", "num_train_epochs"),
    "train.batch_size": ("bs", "bsz", "batch", "train_batch_size"),
    "train.micro_batch_size": ("mbs", "per_device_train_batch_size", "gradient_accumulation_steps", "grad_accum"),
    "train.weight_decay": ("wd",),
    "train.warmup": ("warmup_ratio",),
    "train.scheduler": ("lr_scheduler", "lr_scheduler_type"),
    "train.cutoff": ("cutoff_len", "max_len", "max_length", "max_seq_length"),
    "train.max_grad_norm": ("clip", "grad_clip"),
    "lora.rank": ("r", "lora_r"),
    "diffusion.guidance": ("cfg", "guidance_scale"),
    "output": ("o", "out", "outdir", "out_dir", "output_dir"),
    "model": ("model_id", "model_name_or_path", "ckpt"),
    "data": ("data_dir", "data_path"),
    "dtype": ("bf16", "precision", "torch_dtype"),
    "forget": ("concepts", "target"),
}


class ResolvedRecipe(NamedTuple):
    recipe: Recipe
    explicit_keys: frozenset[str]
    """The dotted keys that the user chose, as opposed to defaults. A section with no keys, as from `tune=true` or
    `tune=false`, appears under its own name."""


def find_recipes(paths: Sequence[Path] = (), directory: Path = _BUILT_IN_DIRECTORY) -> dict[str, Path]:
    """Returns the recipe files in `directory` and the plugins' `paths`, by name."""
    recipes: dict[str, Path] = {}
    for path in (*sorted(directory.glob("*.yaml")), *paths):
        if recipes.setdefault(path.stem, path) != path:
            raise UnlearnError(f"Two recipes are named {path.stem!r}: {recipes[path.stem]} and {path}.")
    return recipes


def load_recipe(overrides: Overrides, plugin_recipes: Sequence[Path] = ()) -> Recipe:
    return resolve_recipe(overrides, plugin_recipes).recipe


def resolve_recipe(
    overrides: Overrides, plugin_recipes: Sequence[Path] = (), migrate: Callable[[Settings], Settings] = dict
) -> ResolvedRecipe:
    """Merges and validates all layers of a recipe.

    `plugin_recipes` are the recipe files that plugins register. `migrate` converts the settings of `recipe=FILE`.
    """
    if not (override_settings := parse_overrides(overrides)):
        raise UnlearnError("Name a recipe, as in recipe=po.yaml.")
    installed = find_recipes(plugin_recipes)
    path = (
        _find_file("recipe", str(override_settings.pop("recipe")), installed) if "recipe" in override_settings else None
    )
    file_settings, is_method_recipe = (
        _read_named_recipe(path, override_settings.get("method"), installed) if path else ({}, False)
    )
    settings = merge_settings(migrate(file_settings), override_settings)

    method = settings.get("method") or _read_file(_find_preset(settings.get("preset", "default"))).get("method")
    method_defaults = _read_method_defaults(method, installed)
    preset_path = _find_preset((method_defaults | settings).get("preset", "default"))
    preset = _read_preset(preset_path, str(method).strip(), method_defaults | settings)
    is_user_preset = not preset_path.resolve().is_relative_to(_BUILT_IN_DIRECTORY.resolve())
    layers = [method_defaults, preset] if is_user_preset else [preset, method_defaults]
    recipe = validate_settings(Recipe, reduce(merge_settings, [*layers, settings]))
    if Path(recipe.preset).expanduser().is_file():  # So that the stored recipe runs from any working directory.
        recipe = recipe.model_copy(update={"preset": str(preset_path.resolve())})

    explicit = merge_settings(preset if is_user_preset else {}, override_settings if is_method_recipe else settings)
    empty_sections = [key for key, value in explicit.items() if value == {}]
    return ResolvedRecipe(recipe, frozenset(["method", *flatten_settings(explicit), *empty_sections]))


def _read_named_recipe(path: Path, method: object, installed: Mapping[str, Path]) -> tuple[Settings, bool]:
    """Returns the settings of `recipe=path` with the override `method`, and whether they are a method's defaults."""
    settings = _read_file(path)
    if path.stem not in installed or not path.samefile(installed[path.stem]):
        return settings, False
    is_method_recipe = settings.get("method") == path.stem
    replacement = _read_method_defaults(method, installed)
    if not replacement or replacement["method"] == settings.get("method", replacement["method"]):
        return settings, is_method_recipe
    if is_method_recipe:
        return replacement, True
    settings.pop("options", None)  # These two were chosen for the method that the override replaces.
    settings.get("train", {}).pop("learning_rate", None)
    return settings, False


def _read_method_defaults(method: object, installed: Mapping[str, Path]) -> Settings:
    """A method's defaults are the installed recipe of its name."""
    name = str(method).strip()
    settings = _read_file(installed[name]) if name in installed else {}
    return settings if settings.get("method") == name else {}


def _read_preset(path: Path, method: str, settings: Settings) -> Settings:
    preset = _read_file(path)
    revival_options, options_by_method = preset.pop("revive_options", {}), preset.pop("method_options", {})
    if (preset | settings).get("revive") is not None:
        preset = merge_settings({"revive": revival_options}, preset)
    if not isinstance(options_by_method, dict):
        raise UnlearnError(f"method_options in {path} must hold `method: {{option: value}}` lines.")
    return merge_settings(preset, {"options": options_by_method[method]}) if options_by_method.get(method) else preset


def _read_file(path: Path) -> Settings:
    """A required section whose keys are all commented out parses as null, and sets nothing."""
    sections = {
        name for name, field in Recipe.model_fields.items() if get_section_type(field) and field.default is not None
    }
    sections |= {"options", "method_options", "revive_options"}
    return {key: value for key, value in read_settings(path).items() if value is not None or key not in sections}


def override_stored_recipe(stored: Recipe, overrides: Overrides, *, with_revival: bool = False) -> Recipe:
    """A stored recipe has no `revive` section, so a revival's defaults come from its preset."""
    override_settings, settings = parse_overrides(overrides), stored.model_dump()
    if with_revival or override_settings.get("revive") is not None:
        settings["revive"] = _read_file(_find_preset(override_settings.get("preset", stored.preset))).get(
            "revive_options", {}
        )
    return validate_settings(Recipe, merge_settings(settings, override_settings))


def override_recipe(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    """Returns a validated copy of `recipe` with `changes`, whose keys are dotted."""
    settings = recipe.model_dump()
    for key, value in changes.items():
        settings = merge_settings(settings, nest_value(key.split("."), value))
    return validate_settings(Recipe, settings)


def validate_settings[Schema: BaseModel](schema: type[Schema], settings: dict[str, Any], prefix: str = "") -> Schema:
    """Parses `settings` as `schema`, or raises for the first error. An unknown key takes priority over others."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        first_error = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        key, known_keys = prefix + ".".join(map(str, first_error["loc"])), _list_keys(schema, prefix)
        if first_error["type"] == "extra_forbidden":
            if not prefix and settings.get("diffusion") is not None:  # Diffusion methods ignore train.learning_rate.
                known_keys.append("options.learning_rate")
            raise _make_unknown_key_error(key, known_keys if prefix else [*known_keys, "recipe"]) from None
        # A pydantic location can extend past the key, into a list or a union's members.
        key = max((name for name in known_keys if f"{key}.".startswith(f"{name}.")), key=len, default=key)
        if first_error["type"] == "missing":
            raise UnlearnError(f"The recipe needs a value for {key!r}.") from None
        value = "" if key in _SENSITIVE_KEYS else f" {first_error['input']!r}"
        raise UnlearnError(f"Bad value{value} for {key!r}. {first_error['msg']}.") from None


def _make_unknown_key_error(key: str, known_keys: list[str]) -> UnlearnError:
    if suggestions := _suggest_keys(key, known_keys):
        return UnlearnError(f"Unknown key {key!r}. Did you mean {' or '.join(map(repr, suggestions))}?")
    return make_unknown_name_error("key", key, known_keys)


def _suggest_keys(key: str, known_keys: list[str]) -> list[str]:
    """Returns the keys of the same name in other sections, or the key that an alias stands for."""
    section, _, name = key.lstrip("-").casefold().replace("-", "_").rpartition(".")
    for target, aliases in _ALIASES.items():
        if name in aliases:
            full_name = target.rpartition(".")[2]
            candidates = (f"{section}.{full_name}", f"options.{full_name}", target)
            return [candidate for candidate in candidates if candidate in known_keys][:1]
    return [
        candidate for candidate in known_keys if name in (candidate.rpartition(".")[2], candidate.replace(".", "_"))
    ]


def _list_keys(schema: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        if section := get_section_type(field):
            keys += _list_keys(section, f"{prefix}{name}.")
    return keys


def get_section_type(field: FieldInfo) -> type[BaseModel] | None:
    annotations = (field.annotation, *get_args(field.annotation))
    return next(
        (
            annotation
            for annotation in annotations
            if isinstance(annotation, type) and issubclass(annotation, BaseModel)
        ),
        None,
    )


def _find_file(kind: str, name: str, installed: Mapping[str, Path]) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    if name.removesuffix(".yaml") in installed:
        return installed[name.removesuffix(".yaml")]
    if path.name != name:
        raise UnlearnError(f"The {kind} file {name} does not exist.")
    raise make_unknown_name_error(kind, name, [file.name for file in installed.values()])


def _find_preset(name: object) -> Path:
    return _find_file("preset", str(name), find_recipes(directory=_BUILT_IN_DIRECTORY / "presets"))
