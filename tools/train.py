"""The same as `segkit train`."""

import sys

from segkit.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
