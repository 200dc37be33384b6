"""Rewrites the table of docs/ops.md from the compiler's own; with --check, fails if it is stale."""

import sys
from pathlib import Path

from npu_mlir._ops import GRAPH_OPS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
HEAD = "| op | operands | promotion | takes | formula for floats |\n|---|---|---|---|---|\n"
KINDS = {"b": "bool", "i": "integer", "f": "float"}


def page() -> str:
    rows = []
    for name, row in GRAPH_OPS.items():
        takes = ", ".join(KINDS[letter] for letter in row.takes)
        formula = row.formula.replace(";", "; ").replace("  ", " ").replace("|", "\\|")
        rows.append(
            f"| `npu.{name}` | `{row.operands}` | {row.promotion} | {takes} | `{formula}` |\n"
        )
    return PAGE.read_text().partition(HEAD)[0] + HEAD + "".join(rows)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/ops.md is stale; run tools/op_table.py")
