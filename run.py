"""Run one recipe: `accelerate launch run.py recipe=po.yaml [key=value ...]`. A subcommand may come first."""

import sys

from unlearn_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] if sys.argv[1:2] in (["sweep"], ["evaluate"], ["revive"]) else ["run", *sys.argv[1:]]))
