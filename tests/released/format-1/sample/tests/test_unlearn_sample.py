from unlearn_sample import SampleMethod
from unlearn_plugins.testing import Conformance


class TestSample(Conformance):
    method = SampleMethod
    settings = ()  # Overrides for the kit's tiny model, as in ("options.weight=0.2",)
