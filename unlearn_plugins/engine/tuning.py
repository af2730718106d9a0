"""Tries a method's settings and stopping steps on validation items, and keeps the best artifact."""

import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory

from unlearn_plugins.config.loading import override_recipe
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.method import Method
from unlearn_plugins.engine.fitting import create_job, fit_method
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.planning import create_method
from unlearn_plugins.engine.selection import Rank, Selection
from unlearn_plugins.engine.session import Session
from unlearn_plugins.engine.validation import Validator
from unlearn_plugins.storage.documents import read_document, write_document
from unlearn_plugins.utils.atomic_writing import flush_directory
from unlearn_plugins.utils.errors import DivergenceError
from unlearn_plugins.utils.progress import log_message

Trial = dict[str, Any]
_COMPLETION_MARKER = "complete"


class Tuner:
    """Every process runs it. Its trials are logged among the checkpoints, so that a search resumes.

    A trial is scored on the forget group first, and on the other groups and side tasks only while it could win.
    """

    def __init__(self, session: Session[Plan]) -> None:
        plan = session.plan
        assert plan.recipe.tune and plan.unlearning and plan.unlearning.validation
        self._session, self._plan, self._ranks = session, plan, session.ranks
        self._settings, self._validator = plan.recipe.tune, Validator(session, plan.unlearning.validation)
        self._search_space = plan.unlearning.method.search_space(plan.recipe)
        self._definitions = self._validator.definitions
        self._directory = plan.directory.checkpoints
        self._log_file = log_file = self._directory / "tuning.json"
        self._trials: list[Trial] = self._ranks.run_on_main(
            lambda: read_document(log_file)["trials"] if log_file.exists() else []
        )
        with self._ranks.synchronize_errors():
            base_model = session.load_base_model()
        base_scores = self._validator.score_base_model(base_model)
        self._selection = Selection(list(self._definitions.values()), base_scores, self._settings.budget)

    def search(self) -> dict[str, Any]:
        """Leaves the chosen artifact where a fit would, and returns its metadata."""
        logged = {(trial["candidate"], trial["stop"]): index for index, trial in enumerate(self._trials)}
        for number, candidate in enumerate(self._list_candidates()):
            collapse_count = 0
            for stop in self._list_stops(candidate):
                if (index := logged.get((number, stop), len(self._trials))) == len(self._trials):
                    self._run_trial(number, candidate, stop)
                if not (scores := self._trials[index]["scores"]):
                    break
                if not self._trials[index]["unasked"] and self._selection.is_final(scores):
                    return self._finish_search()
                collapse_count = collapse_count + 1 if self._selection.has_collapsed(scores) else 0
                if collapse_count == self._settings.patience:
                    break
        return self._finish_search()

    def _list_candidates(self) -> Iterator[dict[str, Any]]:
        for values in product(*map(dict.fromkeys, self._search_space.values())):
            yield dict(zip(self._search_space, values, strict=True))

    def _configure_method(self, candidate: dict[str, Any]) -> tuple[Method, Recipe]:
        recipe = override_recipe(self._plan.recipe, candidate)
        return create_method(self._plan.method_type, recipe), recipe

    def _list_stops(self, candidate: dict[str, Any]) -> list[int | None]:
        """The last update, its half, its quarter and so on, since a model changes fastest at first."""
        method, recipe = self._configure_method(candidate)
        if not (total := method.updates(recipe, self._plan.train)):
            return [None]
        return [*sorted({math.ceil(total / 2**halvings) for halvings in range(self._settings.checks)})]

    def _run_trial(self, number: int, candidate: dict[str, Any], stop: int | None) -> None:
        index = len(self._trials)
        trial: Trial = {"candidate": number, "stop": stop, "settings": candidate, "steps": stop, "scores": {}}
        self._trials.append(trial)
        with suppress(DivergenceError):
            metadata = self._fit_trial(trial, self._get_trial_directory(index))
            trial |= {"facts": metadata, "steps": metadata.get("steps", stop), "unasked": self._validator.stage_names}
            self._score_next_stage(index)
            while trial["unasked"] and self._get_best_trial() == index and self._get_rank(index)[0]:
                self._score_next_stage(index)
        self._ranks.run_on_main(partial(self._log_trial, index))

    def _fit_trial(self, trial: Trial, directory: Path) -> dict[str, Any]:
        method, recipe = self._configure_method(trial["settings"])
        job = create_job(self._session, self._session.load_model_to_fit(), directory)
        checkpoints = self._directory / f"candidate-{trial['candidate']}"
        job = replace(job, recipe=recipe, checkpoints=checkpoints, stop_at=trial["stop"])
        self._ranks.run_on_main(partial(shutil.rmtree, directory, ignore_errors=True))
        self._ranks.run_on_main(partial(job.artifact.mkdir, parents=True))
        metadata = fit_method(method, job)
        self._ranks.run_on_main(partial(flush_directory, directory))
        self._ranks.run_on_main((directory / _COMPLETION_MARKER).touch)
        return metadata

    def _score_next_stage(self, index: int) -> None:
        trial, directory, plan = self._trials[index], self._get_trial_directory(index), self._plan
        recipe, stage = override_recipe(plan.recipe, trial["settings"]), trial["unasked"].pop(0)
        release_memory()  # Earlier copies are in reference cycles.
        with self._ranks.synchronize_errors():
            self._ranks.wait_for_path(directory / _COMPLETION_MARKER)
            artifact = directory / plan.directory.artifact.name
            model = plan.backend.apply_artifact(self._session.load_base_model(), plan.method_type, recipe, artifact)
        scores = self._validator.score_stage(model, stage)
        trial["scores"] |= {name: value for name, value in scores.items() if name in self._selection.base}

    def _get_rank(self, index: int) -> Rank:
        return self._selection.rank(self._trials[index]["scores"])

    def _rank_trials(self) -> list[int]:
        """The best first and, among equals, the earliest."""
        scored = [index for index, trial in enumerate(self._trials) if trial["scores"]]
        return sorted(scored, key=self._get_rank, reverse=True)

    def _get_best_trial(self) -> int:
        if ranked := self._rank_trials():
            return ranked[0]
        keys = ["tune.learning_rates" if key == "train.learning_rate" else key for key in self._search_space]
        raise DivergenceError(f"Every setting that tuning tried diverged. Give lower rates in {', '.join(keys)}.")

    def _get_trial_directory(self, index: int) -> Path:
        return self._directory / f"trial-{index}"

    def _log_trial(self, index: int) -> None:
        """Also deletes the artifacts that can no longer win."""
        write_document(self._log_file, {"trials": self._trials})
        retained_paths = {self._log_file, self._directory / f"candidate-{self._trials[-1]['candidate']}"}
        for contender in self._rank_trials():
            retained_paths.add(self._get_trial_directory(contender))
            if not self._trials[contender]["unasked"]:
                break
        for path in set(self._directory.iterdir()) - retained_paths:
            shutil.rmtree(path, ignore_errors=True)
        trial = self._trials[index]
        settings = [f"{key}={value}" for key, value in trial["settings"].items()]
        settings += [f"{trial['steps']} updates"] if trial["steps"] else []
        scores = ", ".join(
            f"{self._definitions[name].heading} {value:.{max(0, self._definitions[name].decimals - 1)}f}"
            for name, value in trial["scores"].items()
            if value is not None
        )
        log_message(f"Tried {', '.join(settings)}: {scores or 'diverged'}")

    def _finish_search(self) -> dict[str, Any]:
        while (chosen := self._trials[best := self._get_best_trial()])["unasked"]:
            self._score_next_stage(best)
            self._ranks.run_on_main(partial(self._log_trial, best))
        self._ranks.run_on_main(partial(self._copy_trial, self._get_trial_directory(best)))
        steps_by_candidate = {trial["candidate"]: trial["steps"] or 0 for trial in self._trials}
        tuning = {
            "chosen": chosen["settings"],
            "tried": len(self._trials),
            "steps": sum(steps_by_candidate.values()),
            "within_budget": self._selection.is_within_budget(chosen["scores"]),
            "spent": self._selection.get_utility_loss(chosen["scores"]),
            "untouched": self._selection.base,
            "trials": [{key: trial[key] for key in ("settings", "steps", "scores")} for trial in self._trials],
        }
        return {**chosen["facts"], "tuning": tuning}

    def _copy_trial(self, trial_directory: Path) -> None:
        """It is copied and not moved, so that a run that is killed now still finds its best trial."""
        run = self._plan.directory
        shutil.copytree(trial_directory / run.artifact.name, run.partial_artifact, dirs_exist_ok=True)
        ignored = shutil.ignore_patterns(run.artifact.name, _COMPLETION_MARKER)
        shutil.copytree(trial_directory, run.path, ignore=ignored, dirs_exist_ok=True)
