"""Replaces run.py under a launcher: runs each argument list of a JSON file, and can inject a fault."""

import gc
import json
import os
import resource
import signal
import sys
import weakref
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import torch
from accelerate import DistributedType, PartialState
from unlearn_plugins.plugins.gd import GradientDifference

from unlearn_plugins import Judge, LossMethod, Method, hookimpl
from unlearn_plugins.cli import handlers, main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.engine import runner
from unlearn_plugins.runtime import distributed
from unlearn_plugins.tasks.concept_vqa import task as concept_vqa
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.vlm.backend import VisionLanguageBackend
from unlearn_plugins.vlm.features import Features

RANK = int(os.environ.get("RANK", "0"))


def run_before_call(owner, name, number, action):
    """Runs `action` on the arguments just before the `number`th call."""
    original, calls = getattr(owner, name), []

    def count_call(*args, **kwargs):
        calls.append(1)
        if len(calls) == number:
            action(*args)
        return original(*args, **kwargs)

    setattr(owner, name, count_call)


def partition_small_weights():
    """ZeRO-3 would keep all of a tiny model gathered, which is not what it does to a real one."""
    deepspeed = import_module("deepspeed")
    initialize = deepspeed.initialize

    def initialize_without_threshold(**kwargs):
        zero = kwargs["config_params"]["zero_optimization"]
        zero |= {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
        return initialize(**kwargs)

    deepspeed.initialize = initialize_without_threshold


def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_during_cache_write():
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2])
        kill_process()

    run_before_call(Features, "_encode", 14, lambda *_: setattr(Path, "write_bytes", write_half))


def make_second_loss_nan():
    loss, factors = GradientDifference.loss, iter([1])
    GradientDifference.loss = lambda *args: loss(*args) * next(factors, torch.nan)


def limit_file_size(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


FAULTS = {
    "killed in training": lambda: run_before_call(GradientDifference, "loss", 4, kill_process),
    "killed while saving": lambda: run_before_call(torch, "save", 8, kill_process),
    "killed while caching": kill_during_cache_write,
    "full disk": lambda: run_before_call(GradientDifference, "loss", 3, limit_file_size),
    "error": lambda: run_before_call(GradientDifference, "loss", 2, lambda *_: 1 / 0),
    "nan": make_second_loss_nan,
}


def make_sparse_probes(test, settings):
    """Real data has two test images at least, which two processes would share."""
    return [
        probe for probe in make_probes(test, settings) if settings.images_per_concept != 1 or probe.group == "forget"
    ]


class FirstLayerLoss(LossMethod):
    """Its loss never reaches the last layer."""

    name, hidden_states = "first-layer", True

    def loss(self, scores):
        return scores["forget"].mean_per_example(scores["forget"].hidden_states[1].square().mean(-1)).mean()


class GeneratingMethod(Method):
    """A procedure that is unaware of other processes."""

    name = "generating"

    def fit(self, job):
        (job.artifact / "once").mkdir()
        return {"replies": len(job.model.generate([Question(image, "What?", 2) for image in job.train.forget]))}

    @classmethod
    def apply(cls, network, artifact):
        return network


class FaultyMethod(LossMethod):
    name = "faulty"

    def loss(self, scores):
        raise ZeroDivisionError("a plugin's own fault")


class AlwaysPresentJudge(Judge):
    """Nothing is ever forgotten, so tuning tries everything."""

    name = "always-present"

    def verdicts(self, answers):
        assert RANK == 0
        return ["present"] * len(answers)


class WorkerPlugin:
    @hookimpl
    def register_judges(self):
        return [AlwaysPresentJudge()]

    @hookimpl
    def register_methods(self):
        return [FirstLayerLoss, GeneratingMethod, FaultyMethod]


def assert_trained_models_are_freed():
    """Two copies of a large model would not fit on a GPU."""
    fit_artifact, apply_artifact, references = runner.fit_artifact, VisionLanguageBackend.apply_artifact, []

    def fit_and_record(session, model):
        references.extend([weakref.ref(model.network.lm_head.weight)] if hasattr(model.network, "lm_head") else [])
        fit_artifact(session, model)

    def check_and_apply(*args, **kwargs):
        assert all(reference() is None for reference in references), "The trained model is still in memory."
        references.clear()
        return apply_artifact(*args, **kwargs)

    runner.fit_artifact, VisionLanguageBackend.apply_artifact = fit_and_record, check_and_apply


def run_command(arguments):
    has_subcommand = arguments[0] in ("evaluate", "revive")
    return main(arguments if has_subcommand else ["sweep" if "--over" in arguments else "run", *arguments])


if __name__ == "__main__":
    task = json.loads(Path(sys.argv[1]).read_text())
    if os.environ.get("DS_ACCELERATOR") == "cpu" and "ACCELERATE_USE_DEEPSPEED" in os.environ:
        PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_CPU)  # It picks none on a CPU.
        import_module("deepspeed.comm.torch").build_shm_op = lambda: None  # Optional, and a minute to compile.
        import_module("transformers.training_args").is_torch_bf16_gpu_available = lambda: True
    if "ACCELERATE_USE_DEEPSPEED" in os.environ:
        partition_small_weights()
    handlers.PluginRegistry = lambda: PluginRegistry(WorkerPlugin())
    import_module("unlearn_plugins.vlm.trainer")
    gc.freeze()  # As in conftest.py.
    assert_trained_models_are_freed()
    concept_vqa.make_probes = make_sparse_probes
    for arguments in task["runs"][:-1]:
        is_faulty = "--over" in arguments  # These sweeps include a faulty method.
        assert run_command(arguments) == (is_faulty and RANK == 0)
    if task["fault"] and int(os.environ.get("WORLD_SIZE", "1")) - 1 == RANK:
        FAULTS[task["fault"]]()
    distributed._FAILURE_BARRIER_TIMEOUT = timedelta(seconds=4)
    sys.exit(run_command(task["runs"][-1]))
