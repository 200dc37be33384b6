"""Rewrites the tables of docs/ops.md from the compiler's; with --check, fails if one is stale."""

import re
import sys
from pathlib import Path

from npu_mlir._ops import GRAPH_OPS, Row

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
HEAD = "| op | operands | promotion | takes | formula for floats |\n|---|---|---|---|---|\n"
REDUCTIONS = PAGE.parents[1] / "lib" / "ops" / "reduction_ops.def"
REDUCTIONS_HEAD = """
## Graph ops that reduce

These come from `lib/ops/reduction_ops.def`, and work along [their `axes`](dialect.md#graph-ops).
`COUNT` is the length of a row. Promotion `widen` turns bools and integers into `i64`. With
`position`, the result is an `i64`, `b` is an element's position in its row, and `c` is past every
position. The `b` of `var` and `std` is the correction, and that of `vector_norm` is the order.

"""
ROW = re.compile(r'^REDUCTION_OP\((\w+), \w+, "(\w+)", (\w+), "(\w+)",((?:\s*"[^"]*")+)', re.M)
KINDS = {"b": "bool", "i": "integer", "f": "float"}


def table(ops: dict[str, Row]) -> str:
    rows = []
    for name, row in ops.items():
        takes = ", ".join(KINDS[letter] for letter in row.takes)
        formula = row.formula.replace(";", "; ").replace("  ", " ").replace("|", "\\|")
        rows.append(
            f"| `npu.{name}` | `{row.operands}` | {row.promotion} | {takes} | `{formula}` |\n"
        )
    return HEAD + "".join(rows)


def page() -> str:
    reductions = {
        name: Row(operands, promotion.lower(), takes, " ".join(re.findall('"([^"]*)"', formula)))
        for name, operands, promotion, takes, formula in ROW.findall(REDUCTIONS.read_text())
    }
    prose = PAGE.read_text().partition(HEAD)[0]
    return prose + table(GRAPH_OPS) + REDUCTIONS_HEAD + table(reductions)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/ops.md is stale; run tools/op_table.py")
