"""Helpers for the tests of methods that analyze the model before they change it."""

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.fitting import create_job
from unlearn_plugins.engine.session import Session


def make_job(harness, *overrides):
    """Return a recipe's method, and the job that the engine would pass to it."""
    plan, model = harness.load(*overrides)
    job = create_job(Session.open(plan, PluginRegistry()), model)
    job.artifact.mkdir(parents=True)
    return plan.method, job


def copy_parameters(network):
    return {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
