"""For an installed package under a launcher: `accelerate launch -m unlearn_plugins sweep ...`."""

import sys

from unlearn_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main())
