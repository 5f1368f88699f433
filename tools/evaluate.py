"""The same as `segkit evaluate`."""

import sys

from segkit.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
