"""The same as `segkit predict`."""

import sys

from segkit.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
