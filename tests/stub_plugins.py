"""Plugins that several test files use."""

from safetensors.torch import load_file, save_file

from unlearn_plugins import Judge, Method, Metric, hookimpl


class ZeroProjectorMethod(Method):
    """Sets the projector's weights to zero."""

    name = "zero-projector"

    def fit(self, job):
        weights = job.model.network.model.connector.state_dict()
        save_file({name: 0 * weight for name, weight in weights.items()}, job.artifact / "projector.safetensors")
        return {"images": len(job.train.forget)}

    @classmethod
    def apply(cls, network, artifact):
        network.model.connector.load_state_dict(load_file(artifact / "projector.safetensors"))
        return network


class AlwaysPresentJudge(Judge):
    name = "always-present"

    def verdicts(self, answers):
        return ["present"] * len(answers)


class ThirdPartyPlugin:
    def __init__(self):
        self.events = []

    @hookimpl
    def register_methods(self):
        return [ZeroProjectorMethod]

    @hookimpl
    def register_judges(self):
        return [AlwaysPresentJudge()]

    @hookimpl
    def register_metrics(self):
        return [Metric("described", lambda answers: [answer.probe.kind == "describe" for answer in answers])]

    @hookimpl
    def on_run_start(self, recipe):
        self.events.append(recipe.method)

    @hookimpl
    def on_run_end(self, results):
        self.events.append(results["metrics"]["described"]["value"])


class StepObserver:
    def __init__(self, stop_at=None):
        self.stop_at, self.steps = stop_at, []

    @hookimpl
    def on_step(self, step):
        self.steps.append(step)
        if step == self.stop_at:
            raise KeyboardInterrupt
