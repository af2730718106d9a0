"""The schema of results.json, format 2."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from unlearn_plugins.utils.hashing import compute_fingerprint

FORMAT = 2
METHOD_CODE = "method's code"
TUNING_TASKS = "set of tuning tasks"
SCORING = "scoring"
"""The condition of a benchmark that says which scorer's rules apply. A table's title shows it."""
PUBLIC_FORGET = "public_forget"
"""The key of a task's metadata that replaces `forget` in a model card."""

Direction = Literal["higher", "lower"]
Role = Literal["forgetting", "utility", "diagnostic"]
SplitGroup = Literal["forget", "retain", "other"]
Bounds = tuple[float | None, float | None]
SampleType = Literal["answers", "images"]


@lru_cache(maxsize=1024)  # The runs of a table have the same file names.
def _validate_relative_path(name: str) -> str:
    """A run may come from anyone, and its files are copied into later evaluations."""
    if (path := PureWindowsPath(name)).anchor or ".." in path.parts:  # It parses both kinds of separator.
        raise ValueError(f"{name} is outside the evaluation's directory")
    return name


class _Schema(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class Estimate(_Schema):
    """A metric's value and its 95% interval. `value` is None if there were no trials."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    label: str | None = Field(default=None, exclude_if=lambda label: label is None)
    """What `value` refers to, such as a concept's name, or why it is None. It is stored only if it is set."""


class MetricDefinition(_Schema):
    """What tuning and reports know about a metric. `core.metric.Metric` describes the fields."""

    name: str
    heading: str
    description: str = ""
    direction: Direction | None = None
    role: Role = "diagnostic"
    bounds: Bounds = (0, 100)
    continuous: bool = False
    group: SplitGroup | None = None
    in_summary: bool = False
    in_net_score: bool = False
    tolerance: float = 0
    decimals: int = 1
    hidden_at_zero: bool = False
    side_task: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The task or attack that measures it, if that is not the main task and has terms in the net score."""
    table: str | None = Field(default=None, exclude_if=lambda title: title is None)
    in_worst_case: bool = Field(default=False, exclude_if=lambda is_term: not is_term)
    false_positive_metric: str | None = Field(default=None, exclude_if=lambda name: name is None)

    @property
    def measures_damage(self) -> bool:
        """Whether tables list it under Damage."""
        return self.side_task is not None or (self.in_net_score and not self.in_summary)

    @property
    def title(self) -> str:
        return self.heading + {"higher": " ↑", "lower": " ↓", None: ""}[self.direction]


class EvaluatorRecord(_Schema):
    """What one task or attack contributed to an evaluation."""

    fingerprint: str
    conditions: dict[str, Any]
    """What runs must share for its metrics to be pooled, by the name that a refusal prints."""
    metrics: list[str]
    files: list[Annotated[str, AfterValidator(_validate_relative_path)]]
    """Paths relative to the evaluation's directory."""


class ModelRecord(_Schema):
    model_config = ConfigDict(extra="allow")

    name: str
    revision: str | None
    fingerprint: str
    tiling: bool
    is_4bit: bool = Field(alias="4bit")


class DataRecord(_Schema):
    name: str
    train: str
    test: str
    """The fingerprint of the test items that were scored."""
    test_folder: str
    """The fingerprint of all test items, which is the same for every forgotten concept."""


class Results(_Schema):
    """Extra keys hold the details of tasks and attacks."""

    model_config = ConfigDict(extra="allow")

    format: Literal[2] = 2
    method: str
    label: str | None
    task: str
    forget: list[str]
    domains: list[str]
    concrete_domains: list[str]
    seed: int
    metrics: dict[str, Estimate]
    base: dict[str, Estimate]
    retain_model: dict[str, Estimate] = Field(default={}, exclude_if=lambda estimates: not estimates)
    """The tasks' metrics for the model that never learned what is forgotten, if the run has one."""
    definitions: list[MetricDefinition]
    """It also lists the built-in metrics that were not measured."""
    evaluators: dict[str, EvaluatorRecord]
    sample_type: SampleType | None
    warnings: list[str]
    """Properties of the data that may bias the scores."""
    summary: list[tuple[str, str]]
    model: ModelRecord
    data: DataRecord
    settings: dict[str, Any]
    """The keys that the unlearning stage read, and the fingerprints of the method's inputs."""
    variant: dict[str, Any]
    """The part of `settings` that runs must share to be pooled in one row."""
    versions: dict[str, str]
    plugin: str
    hardware: dict[str, Any]
    seconds: dict[str, float]
    peak_memory_gb: dict[str, float]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: record.fingerprint for name, record in self.evaluators.items()}

    @property
    def is_fine_tuned(self) -> bool:
        """Whether the base model was taught the task's facts."""
        return bool(self.retain_model or "fine_tuned" in (self.model.model_extra or {}))

    @property
    def task_conditions(self) -> dict[str, Any]:
        return self.evaluators[self.task].conditions


def compute_evaluator_fingerprint(test_data: str, *conditions: Mapping[str, Any]) -> str:
    """Identifies a task's or an attack's scores within one run. An attack also passes its task's `conditions`."""
    return compute_fingerprint(test_data, *conditions)
