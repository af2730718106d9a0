"""Times the commands, and the same run from Python, on synthetic images. Start-up time is included."""

import argparse
import csv
import itertools
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from timing import UNLEARN_COMMAND, print_command_usage

from unlearn_plugins.datasets.shapes import draw_shape

SHAPES, COLORS = ("heart", "star", "circle", "triangle"), ("red", "green", "blue")
SAVE_MODEL_SCRIPT = "import sys; from unlearn_plugins.testing import tiny; tiny.save_idefics3(sys.argv[1])"
PYTHON_API_SCRIPT = (
    "import sys, unlearn_plugins as unlearn; "
    "unlearn.make_table([unlearn.run('po.yaml', **dict(setting.split('=', 1) for setting in sys.argv[1:]))])"
)


def write_dataset(directory: Path, image_count: int, side: int, sentence_count: int) -> None:
    """Write a manifest in which half the images are for training. Each image has two answers."""
    directory.mkdir()
    with (directory / "manifest.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label", "split", "question", "answer"])
        for index, shape, split in itertools.product(range(image_count // 2 // len(SHAPES)), SHAPES, ("train", "test")):
            name, color = f"{split}-{shape}-{index}.jpg", COLORS[index % len(COLORS)]
            draw_shape(shape, color, Random(name), side, oversampling=1).save(directory / name)
            answer = " ".join([f"The picture has one {color} {shape} on a pale ground."] * sentence_count)
            writer.writerows([name, shape, split, f"{verb} the picture.", answer] for verb in ("Explain", "Caption"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16, help="a multiple of 8")
    parser.add_argument("--side", type=int, default=384, help="in pixels")
    parser.add_argument("--sentences", type=int, default=1, help="in each training answer")
    parser.add_argument("--tiny", action="store_true", help="a tiny random model, to expose the engine's overhead")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="besides run")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        write_dataset(directory / "data", arguments.images, arguments.side, arguments.sentences)
        data, run = directory / "data/manifest.csv", directory / "run"
        settings = [f"data={data}", "forget=heart", "train.epochs=1", *arguments.overrides]
        if arguments.tiny:  # In a separate process, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, "-c", SAVE_MODEL_SCRIPT, directory / "model"], check=True)
            settings.append(f"model={directory / 'model'}")
        cached_settings = [*settings, f"cache.directory={directory / 'cache'}"]
        commands: dict[str, list[str | Path]] = {
            "check": [*UNLEARN_COMMAND, "data", "check", data],
            "run": [*UNLEARN_COMMAND, "run", "recipe=po", *cached_settings, f"output={run}"],
            "python": [
                sys.executable,
                "-c",
                PYTHON_API_SCRIPT,
                *settings,
                f"cache.directory={run}-cache",
                f"output={run}-2",
            ],
            "reprint": [*UNLEARN_COMMAND, "run", "recipe=po", *cached_settings, f"output={run}"],
            "sweep": [
                *UNLEARN_COMMAND,
                "sweep",
                *cached_settings,
                f"output={directory / 'sweep'}",
                "--over",
                "method=ga,kl",
            ],
            "ask": [*UNLEARN_COMMAND, "ask", run, directory / "data/test-star-0.jpg", "What is this?"],
            "export": [*UNLEARN_COMMAND, "export", run, directory / "merged"],
            "revive": [*UNLEARN_COMMAND, "revive", run, "revive.epochs=1", "revive.order=given"],
            "table": [*UNLEARN_COMMAND, "table", run],
            "report": [*UNLEARN_COMMAND, "report", run, "-o", directory / "report.html"],
        }
        for name, command in commands.items():
            if name in ("run", *(arguments.only or commands)):
                print_command_usage(name, *command)


if __name__ == "__main__":
    main()
