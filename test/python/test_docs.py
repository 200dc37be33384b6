"""The docs that are made from the code."""

import subprocess
import sys
from pathlib import Path


def test_the_table_of_ops_is_current():
    assert (
        subprocess.run(
            [sys.executable, Path(__file__).parents[2] / "tools" / "op_table.py", "--check"]
        ).returncode
        == 0
    )
