"""The `baton` command, which is the program that lies in this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from baton._library import load


def main() -> NoReturn:
    try:
        load()  # the program needs the same system libraries, and could not say how to get them
    except ImportError as error:
        sys.exit(str(error))
    from baton import _native

    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(_native.__file__).with_name("lib") / "baton", ["baton", *sys.argv[1:]])


if __name__ == "__main__":
    main()
