"""Writes format-1/. It runs only in a checkout of the released commit cb01418: python write_format_1.py DIRECTORY"""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

sys.path.insert(0, "tests")

import diffusing
from unlearn_plugins.fingerprints import file_digest
from unlearn_plugins.loop import Loop

from unlearn_plugins.cli import main
from unlearn_plugins.testing.tiny import save_idefics3, write_images
from unlearn_plugins.vlm.checkpoints import Checkpoints

COMMON = "cache.directory=cache device=cpu dtype=float32 threads=1"
VLM = f"""{COMMON} model=model data=images forget=banana lora.rank=4 lora.alpha=8 train.epochs=2 train.batch_size=8
    eval.description_tokens=10 eval.answer_tokens=4"""
SAE = "sae.steps=30 sae.batch_size=64 sae.warmup_steps=2 sae.buffer_images=4 sae.learning_rate=1e-2 sae.path=sae"
ESD = f"""{COMMON} recipe=esd preset=default model=pipeline data=shapes forget=star options.steps=4
    options.learning_rate=1e-3 options.sampling_steps=4 options.reuse=2 diffusion.steps=2 diffusion.prompts=2
    diffusion.images_per_prompt=2 diffusion.batch_size=16 diffusion.detector_side=16 diffusion.detector_images=5
    diffusion.backbone=vit diffusion.scorer=clip"""
REVIVE = """cache.directory=cache revive.order=given revive.count=2 revive.images=3 revive.epochs=2 revive.batch_size=2
    revive.learning_rate=1e-2 revive.margin=1"""
GD = f"run recipe=gd {VLM} eval.leaks=false train.epochs=3 train.checkpoint_seconds=0"
COMMANDS = {
    "po": f"run recipe=po {VLM} train.learning_rate=1e-2 eval.mme=mme output=runs/po",
    "kl": f"run recipe=kl {VLM} eval.leaks=false",
    "ga": f"run method=ga {VLM} eval.leaks=false label=ascent output=runs/ga",
    "gd": f"{GD} output=runs/gd",
    "tuned": f"run recipe=npo {VLM} eval.leaks=false tune.checks=1 tune.learning_rates=1e-3 output=runs/tuned",
    "sweep": f"sweep recipe=simnpo {VLM} eval.leaks=false output=runs/sweep --over seed=0,1",
    "sauce": f"run recipe=sauce {VLM} {SAE} eval.leaks=false output=runs/sauce",
    "plugin": f"run method=sample plugins=sample.py {VLM} eval.leaks=false output=runs/plugin",
    "esd": f"run {ESD} output=runs/esd",
    "po-revival": f"revive runs/po {REVIVE}",
    "esd-revival": f"revive runs/esd {REVIVE} revive.weights=kv",
}
INTERRUPTED_COMMANDS = {
    "gd-interrupted": f"{GD} output=interrupted/gd",
    "esd-interrupted": f"run {ESD} train.checkpoint_seconds=0 output=interrupted/esd",
    "po-revival-interrupted": f"revive runs/po {REVIVE} train.checkpoint_seconds=0 output=interrupted/po-revival",
}


def write_inputs(root):
    save_idefics3(root / "model")
    write_images(root / "images", {"object": ["banana", "hat", "shoes"], "color": ["red", "green"]})
    diffusing.save_encoders(root)
    (root / "mme/existence").mkdir(parents=True)
    for index in range(2):
        shutil.copy(root / f"images/test/color/red/{index}.png", root / "mme/existence")
        (root / f"mme/existence/{index}.txt").write_text("Is there a cat?\tYes\nIs there a dog?\tNo\n")
    assert main(["new-plugin", "sample"]) == 0
    source = (root / "sample/src/unlearn_sample/__init__.py").read_text()
    (root / "sample.py").write_text(source.partition("\n\n@unlearn.hookimpl\ndef register_recipes")[0])


def run_interrupted(command):
    on_save, save = Checkpoints.on_save, Loop.save

    def interrupt_trainer(checkpoints, args, state, control, **kwargs):
        on_save(checkpoints, args, state, control, **kwargs)
        if state.global_step == 3:
            raise KeyboardInterrupt

    def interrupt_loop(loop):
        save(loop)
        if loop.checkpoint.stem != "control" and len(loop.losses) == 3:
            raise KeyboardInterrupt

    with patch.object(Checkpoints, "on_save", interrupt_trainer), patch.object(Loop, "save", interrupt_loop):
        assert main(command.split()) == 130


def rewrite_paths(root):
    """A revival names its run by the digest of results.json, which holds paths, so that is a placeholder too."""
    placeholders = {file_digest(root / f"runs/{name}/results.json"): f"@DIGEST:{name}@" for name in ("po", "esd")}
    for path in (path for path in root.rglob("*") if path.is_file()):
        with suppress(UnicodeDecodeError):
            text = original = path.read_bytes().decode()
            for value, placeholder in {str(root): "/@ROOT@", **placeholders}.items():
                text = text.replace(value, placeholder)
            if text != original:
                path.write_bytes(text.encode())
        assert str(root).encode() not in path.read_bytes(), path


if __name__ == "__main__":
    output_directory, root = Path(sys.argv[1]).resolve(), Path(mkdtemp()).resolve()
    os.chdir(root)
    write_inputs(root)
    for command in COMMANDS.values():
        assert main(command.split()) == 0
    for command in INTERRUPTED_COMMANDS.values():
        run_interrupted(command)
    assert main(["table", "runs", "-o", "table.json"]) == 0
    commands = {name: " ".join(command.split()) for name, command in (COMMANDS | INTERRUPTED_COMMANDS).items()}
    (root / "commands.json").write_text(json.dumps(commands, indent=2) + "\n")
    shutil.rmtree(root / "cache")
    # training_args.bin is a pickle that holds paths. Resuming does not read it.
    for name in ("training_args.bin", "report.html", ".lock"):
        for path in root.rglob(name):
            path.unlink()
    rewrite_paths(root)
    shutil.copytree(root, output_directory)
