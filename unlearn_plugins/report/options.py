"""The values of the `table` and `report` options."""

FORMATS = ("terminal", "markdown", "csv", "json", "latex")
PARTS = ("scores", "damage", "checks", "revival", "cost", "answers")
DEFAULT_PARTS = ("scores", "damage", "checks", "revival", "cost")
POOLINGS = ("all", "kind", "domain", "concept")
"""From the coarsest to the finest."""
