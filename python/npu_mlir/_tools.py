"""The wheel's console commands, each of which becomes the tool of its name."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    tool = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(tool, [str(tool), *sys.argv[1:]])
