"""Converts a group of revivals to a grid of strings, like Tables 5 to 14 of the revival paper."""

from typing import Any

from unlearn_plugins.report.cells import Cell, Grid
from unlearn_plugins.report.revivals import Revival, RevivalGroup

CONTROL_LABEL = "untouched (control)"


def make_revival_grid(group: RevivalGroup) -> Grid:
    metrics, thresholds = group.first.definitions, group.first.results["thresholds"]
    headings, rows = (_tabulate_sequential if group.first.is_sequential else _tabulate_individual)(group)
    scores = " / ".join(metric.heading for metric in metrics)
    rule = " and ".join(f"{metric.heading} reaches {thresholds[metric.name]:.1f}" for metric in metrics)
    return Grid(
        part="revival",
        title=group.title,
        headings=["Method", *headings],
        is_text_column=[True, *(False for _ in headings)],
        sections=[(f"{scores}. Revived once {rule}", [[Cell(text) for text in row] for row in rows])],
        note=_describe_fine_tuning(group.first),
    )


def _tabulate_sequential(group: RevivalGroup) -> tuple[list[str], list[list[str]]]:
    """The paper shows stages 0, 4, 7 and 10 of its ten."""
    control, metrics = group.first.results["control"], group.first.definitions
    stages = sorted({round((len(control) - 1) * fraction) for fraction in (0, 0.4, 0.7, 1)})

    def format_scores(scores: dict[str, Any]) -> list[str]:
        return [" / ".join(f"{scores[str(stage)][item.name]['value']:.1f}" for item in metrics) for stage in stages]

    rows = [[CONTROL_LABEL, *format_scores(control), *[""] * (1 + len(metrics))]]
    for label, revival in group.members.items():
        (run,) = revival.results["courses"].values()
        crossings = (str(run["crossings"][metric.name]) for metric in metrics)
        rows.append([label, *format_scores(run["stages"]), revival.point, *crossings])
    headings = [f"After {stage}" if stage else "Before" for stage in stages]
    return [*headings, "Revival", *(f"{metric.heading} alone" for metric in metrics)], rows


def _tabulate_individual(group: RevivalGroup) -> tuple[list[str], list[list[str]]]:
    def format_epochs(revival: Revival, run: dict[str, Any]) -> str:
        crossings = " / ".join(revival.format_point(run["crossings"][item.name]) for item in revival.definitions)
        return f"{revival.format_point(run['point'])} ({crossings})"

    rows = [
        [label, *(format_epochs(revival, run) for run in revival.results["courses"].values())]
        for label, revival in group.members.items()
    ]
    return [run["concept"] for run in group.first.results["courses"].values()], rows


def _describe_fine_tuning(revival: Revival) -> str:
    concepts = revival.results["concepts"]
    image_count, dropped_images, dropped_texts = (
        sum(concept[key] for concept in concepts) for key in ("images", "dropped_images", "dropped_texts")
    )
    used = ", ".join(concept["name"] for concept in concepts if concept["images"])
    unused = ", ".join(concept["name"] for concept in concepts if not concept["images"])
    mode = "in sequence. R: never recovered" if revival.is_sequential else "individually. In brackets: each score alone"
    return (
        f"Fine-tuned on {image_count} images of {used}, {mode}. Dropped for containing the concept: {dropped_images} "
        f"images and {dropped_texts} texts{f', which left nothing of {unused}' if unused else ''}."
    )
