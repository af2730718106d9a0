from support import ROOT

from unlearn_plugins.core import hookspecs


def test_the_reference_lists_every_hook():
    documented = (ROOT / "docs/hooks.md").read_text()
    hooks = [name for name in vars(hookspecs) if name.startswith(("register_", "on_"))]
    assert hooks and all(f"`{name}(" in documented for name in hooks)
