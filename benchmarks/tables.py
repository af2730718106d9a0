"""Measures the CPU seconds of `unlearn table`, start-up included, on 1,000 synthetic runs in few rows or in 1,000."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from synthetic_runs import write_run
from timing import UNLEARN_COMMAND, measure_command

from unlearn_plugins.report.options import FORMATS

_DOMAINS = ("object", "sport", "color", "material", "emotion")


def write_runs(parent: Path) -> list[Path]:
    """Return a directory of runs that pool, and one of runs that do not."""
    random = Random(0)
    pooled, unpooled = parent / "10 settings, 20 concepts, 5 seeds", parent / "1,000 settings"
    for index in range(1000):
        counts = {name: random.randint(0, 20) for name in ("ua_g", "ua_d", "ira", "cra")}
        concept, seed, overrides = index // 10 % 20, index // 200, [f"lora.rank={index % 10 + 1}"]
        domain = _DOMAINS[concept % len(_DOMAINS)]
        write_run(pooled / str(index), "po", f"c{concept}", domain, seed, success_counts=counts, overrides=overrides)
        write_run(unpooled / str(index), success_counts=counts, overrides=[f"lora.rank={index + 1}"])
    return [pooled, unpooled]


def main() -> None:
    with TemporaryDirectory() as temporary:
        print(f"| Runs | {' | '.join(FORMATS)} |\n|---{'|---' * len(FORMATS)}|")
        for directory in write_runs(Path(temporary)):
            usages = [measure_command(*UNLEARN_COMMAND, "table", directory, f"--format={name}") for name in FORMATS]
            print(f"| {directory.name} | {' | '.join(f'{usage.cpu_seconds:.1f}' for usage in usages)} |")


if __name__ == "__main__":
    main()
