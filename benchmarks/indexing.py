"""Times reading a large data set, each step in its own process: `python benchmarks/indexing.py [IMAGES] [SIDE]`."""

import io
import os
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from PIL import Image
from timing import UNLEARN_COMMAND, print_command_usage

CONCEPT_COUNT, DISTINCT_IMAGE_COUNT = 100, 1000
PLAN_SCRIPT = (
    "import sys; from unlearn_plugins.core.registry import PluginRegistry; "
    "from unlearn_plugins.engine.planning import make_plan; make_plan(sys.argv[1:], PluginRegistry())"
)
IMAGEFOLDER_SCRIPT = (
    "import sys, datasets; datasets.load_dataset('imagefolder', data_dir=sys.argv[1], cache_dir=sys.argv[2])"
)


def write_dataset(directory: Path, image_count: int, side: int) -> None:
    """A fifth are test images. Bytes after a JPEG's end make each file different, and cheap to write."""
    jpegs = []
    for seed in range(DISTINCT_IMAGE_COUNT):
        noise = Image.frombytes("RGB", (8, 8), Random(seed).randbytes(192)).resize((side, side))
        noise.save(encoded := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(encoded.getvalue())
    rows = ["image,label"]
    for index in range(image_count):
        split, concept = (
            "test" if index % DISTINCT_IMAGE_COUNT < DISTINCT_IMAGE_COUNT // 5 else "train",
            f"concept {index % CONCEPT_COUNT}",
        )
        (path := directory / split / concept / f"{index}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpegs[index % DISTINCT_IMAGE_COUNT] + index.to_bytes(4))
        rows.append(f"{path.relative_to(directory.parent)},{concept}")
    (directory.parent / "manifest.csv").write_text("\n".join(rows))


def main(image_count: int = 100_000, side: int = 64) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    with TemporaryDirectory() as temporary:
        directory = Path(temporary, "images")
        write_dataset(directory, image_count, side)
        check_command = [*UNLEARN_COMMAND, "data", "check"]
        print_command_usage("Index directories", *check_command, directory, "--quick")
        print_command_usage("Index a CSV manifest", *check_command, directory.with_name("manifest.csv"), "--quick")
        print_command_usage(
            "Index directories and make a seeded split", *check_command, directory, "columns.split=null", "--quick"
        )
        print_command_usage(
            "Plan a run", sys.executable, "-c", PLAN_SCRIPT, "recipe=po", f"data={directory}", "forget=concept 0"
        )
        print_command_usage("Check, decoding every image", *check_command, directory)
        print_command_usage(
            "datasets' imagefolder", sys.executable, "-c", IMAGEFOLDER_SCRIPT, directory, Path(temporary, "cache")
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
