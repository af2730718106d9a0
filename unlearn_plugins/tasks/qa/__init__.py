"""Question-answer tasks: their base class, their metrics, and `task=qa`."""
