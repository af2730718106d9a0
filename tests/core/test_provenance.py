from unlearn_plugins.core.provenance import compute_code_fingerprint

NOTEBOOK_SOURCE = """
import functools, unlearn_plugins
SCALE = 1
def add_offset(x): return x + 2
def add_wrapper(function): return functools.wraps(function)(lambda *args: function(*args))
def make_method(weight):
    class Custom(unlearn_plugins.LossMethod):
        size = property(lambda self: 3)
        @add_wrapper
        def loss(self, scores, power=4): return add_offset(SCALE * weight * 5) ** power
    return Custom
method = make_method(6)
"""


def test_any_edit_to_a_notebooks_method_changes_its_fingerprint():
    def fingerprint_source(source):
        exec(source, notebook := {"__name__": "__main__"})
        return compute_code_fingerprint(notebook["method"])

    assert fingerprint_source(NOTEBOOK_SOURCE) == fingerprint_source(f"\n\n{NOTEBOOK_SOURCE}")
    assert len({fingerprint_source(NOTEBOOK_SOURCE.replace(str(number), "9")) for number in range(7)}) == 7


LAZY_IMPORT_SOURCE = """
lazy from colorsys import ONE_THIRD, rgb_to_hls
lazy from fractions import Fraction
class method:
    weight: Fraction = 1
    def loss(self):
        return rgb_to_hls(ONE_THIRD, 0, 0)
"""


def test_resolving_lazy_imports_does_not_change_the_fingerprint():
    exec(LAZY_IMPORT_SOURCE, notebook := {"__name__": "__main__"})
    before = compute_code_fingerprint(method := notebook["method"])
    assert method().loss() and method.__annotations__
    assert compute_code_fingerprint(method) == before
