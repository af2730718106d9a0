"""The public API. A name is imported on first use, so that listing plugins or checking a recipe needs no torch."""

import os
import sys

from unlearn_plugins.runtime.hub_kernels import disable_hub_kernels
from unlearn_plugins.runtime.openmp import limit_openmp_spinning
lazy from unlearn_plugins.api import Run, check_data, evaluate, make_report, make_table, revive, run, run_sweep
lazy from unlearn_plugins.config.schema import Options, Recipe
lazy from unlearn_plugins.config.server import ServerOptions
lazy from unlearn_plugins.core.attack import Attack
lazy from unlearn_plugins.core.backend import Backend, FineTuningJob
lazy from unlearn_plugins.core.detector import Detector
lazy from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
lazy from unlearn_plugins.core.hookspecs import hookimpl
lazy from unlearn_plugins.core.judge import Answer, Judge, Probe, Verdict
lazy from unlearn_plugins.core.method import Job, Method
lazy from unlearn_plugins.core.metric import Metric
lazy from unlearn_plugins.core.task import Task, TaskData
lazy from unlearn_plugins.datasets.concept_names import concept_names, name_pattern
lazy from unlearn_plugins.datasets.facts import Fact, FactData, Modality
lazy from unlearn_plugins.datasets.images import ImageSource, LabelledImage
lazy from unlearn_plugins.datasets.interleaving import interleave_concepts
lazy from unlearn_plugins.datasets.prompts import Prompt
lazy from unlearn_plugins.datasets.questions import Example, Question
lazy from unlearn_plugins.datasets.split import Split, subsample_images
lazy from unlearn_plugins.datasets.validation import hold_out, validate_hold_out
lazy from unlearn_plugins.diffusion.attention import cross_attentions, recording_attention
lazy from unlearn_plugins.diffusion.closed_form import Regression
lazy from unlearn_plugins.diffusion.erasure import Erasure, Images, Noised
lazy from unlearn_plugins.diffusion.groups import Group
lazy from unlearn_plugins.diffusion.methods import ErasureMethod, TextOptions, TrainingOptions
lazy from unlearn_plugins.runtime.checkpoint_files import check_weight_file
lazy from unlearn_plugins.runtime.checkpoint_loading import read_tensors
lazy from unlearn_plugins.runtime.checkpoint_sources import resolve_adapter_files, resolve_model_files
lazy from unlearn_plugins.runtime.model_cache import copy_with_shared_weights
lazy from unlearn_plugins.storage.schemas import Estimate
lazy from unlearn_plugins.tasks.qa.base import FactTask
lazy from unlearn_plugins.tasks.qa.samples import FactSample
lazy from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.utils.hashing import file_digest
lazy from unlearn_plugins.utils.text_files import data_file, read_lines, read_versioned
lazy from unlearn_plugins.vlm.block import BlockOutput
lazy from unlearn_plugins.vlm.external_weights import apply_external_adapter, check_external_model, load_external_model
lazy from unlearn_plugins.vlm.family import MlpPaths, ModelFamily
lazy from unlearn_plugins.vlm.methods import LossMethod, SaeMethod
lazy from unlearn_plugins.vlm.mlps import Mlp, Tower, list_mlps, score_through_tower
lazy from unlearn_plugins.vlm.modalities import select_modality
lazy from unlearn_plugins.vlm.name_tokens import (
    compute_logit_margin,
    find_first_token,
    find_first_tokens,
    mask_concept_name,
)
lazy from unlearn_plugins.vlm.refusals import RefusalOptions
lazy from unlearn_plugins.vlm.sae.applying import apply_edit
lazy from unlearn_plugins.vlm.sae.edit import Change, LatentEdit
lazy from unlearn_plugins.vlm.sae.study import Study
lazy from unlearn_plugins.vlm.scoring import Loss, Scores
lazy from unlearn_plugins.vlm.stored_tensors import load_or_compute_tensors
lazy from unlearn_plugins.vlm.vision_mlp import VisionMlp
lazy from unlearn_plugins.vlm.vision_mlp_method import VisionMlpMethod
lazy from unlearn_plugins.vlm.weight_edits import edit_weights

__all__ = [
    "Answer",
    "Attack",
    "Backend",
    "BlockOutput",
    "Change",
    "Detector",
    "Erasure",
    "ErasureMethod",
    "Estimate",
    "EvaluationContext",
    "EvaluationResult",
    "Example",
    "Fact",
    "FactData",
    "FactSample",
    "FactTask",
    "FineTuningJob",
    "Group",
    "ImageSource",
    "Images",
    "Job",
    "Judge",
    "LabelledImage",
    "LatentEdit",
    "Loss",
    "LossMethod",
    "Method",
    "Metric",
    "Mlp",
    "MlpPaths",
    "Modality",
    "ModelFamily",
    "Noised",
    "Options",
    "PlanningContext",
    "Probe",
    "Prompt",
    "Question",
    "Recipe",
    "RefusalOptions",
    "Regression",
    "Run",
    "SaeMethod",
    "Scores",
    "ServerOptions",
    "Split",
    "Study",
    "Task",
    "TaskData",
    "TextOptions",
    "Tower",
    "TrainingOptions",
    "UnlearnError",
    "Verdict",
    "VisionMlp",
    "VisionMlpMethod",
    "apply_edit",
    "apply_external_adapter",
    "check_data",
    "check_external_model",
    "check_weight_file",
    "compute_logit_margin",
    "concept_names",
    "copy_with_shared_weights",
    "cross_attentions",
    "data_file",
    "edit_weights",
    "evaluate",
    "file_digest",
    "find_first_token",
    "find_first_tokens",
    "hold_out",
    "hookimpl",
    "interleave_concepts",
    "list_mlps",
    "load_external_model",
    "load_or_compute_tensors",
    "make_report",
    "make_table",
    "mask_concept_name",
    "name_pattern",
    "read_lines",
    "read_tensors",
    "read_versioned",
    "recording_attention",
    "resolve_adapter_files",
    "resolve_model_files",
    "revive",
    "run",
    "run_sweep",
    "score_through_tower",
    "select_modality",
    "subsample_images",
    "validate_hold_out",
]

# Nothing leaves the machine but downloads. The hub reads its variable once, possibly before this import.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
if _hub := sys.modules.get("huggingface_hub.constants"):
    vars(_hub)["HF_HUB_DISABLE_TELEMETRY"] = True
# Transformers would otherwise ask a hosted service to convert a model that lacks safetensors weights.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
disable_hub_kernels()
limit_openmp_spinning()
