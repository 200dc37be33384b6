"""npu-explain: the report on a saved torch.export program or an MLIR file."""

import argparse
import functools
import signal
import sys
from collections.abc import Callable, Sequence

from npu_mlir import _C
from npu_mlir._facts import explain_mlir
from npu_mlir._report import Report, table

MOST_MLIR_BYTES = 1 << 31
ZIP_MAGIC = b"PK\x03\x04"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "npu-explain",
        description="Report whether a program is fit for a chip.",
        epilog="The exit status is 0 if it is fit for each target, 1 if not, and 2 after an error.",
    )
    parser.add_argument(
        "file", help="a program from torch.export.save, or MLIR; - reads MLIR from standard input"
    )
    parser.add_argument(
        "--target",
        action="append",
        help=f"one of {', '.join(_C.target_names())}, a YAML file, or 'all'; several give a table",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json", action="store_true", help="print an object, or a list for several targets"
    )
    form.add_argument("--details", action="store_true", help="list every site and kernel")
    return parser


def _load_program(path: str) -> Callable[[str | None], Report]:
    import torch

    from npu_mlir import _explain

    try:
        with open(path, "rb") as file:
            recording = _explain.record_program(torch.export.load(file))
    except Exception as error:  # Each layer of the archive has its own type.
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"{path}: cannot read it as a torch.export program: {reason}") from error
    return functools.partial(_explain.assess, recording)


def _load(path: str) -> Callable[[str | None], Report]:
    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        source = file.read(len(ZIP_MAGIC))
        if source == ZIP_MAGIC and path != "-":
            return _load_program(path)
        chunks = [source]
        while chunks[-1] and len(chunks) << 20 <= MOST_MLIR_BYTES:
            chunks.append(file.read(1 << 20))
    if chunks[-1]:
        raise ValueError(f"{path}: it is larger than {MOST_MLIR_BYTES >> 30} GiB")
    source = b"".join(chunks)
    if not source.strip():
        raise ValueError(f"{path}: it is empty")
    return functools.partial(explain_mlir, source, path)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    targets: list[str | None] = []
    for request in options.target or [None]:
        targets += _C.target_names() if request and request.lower() == "all" else [request]
    try:
        for target in targets:
            _C.read_target(target)  # A wrong one should not wait for a large file.
        reports = [*map(_load(options.file), targets)]
    except (OSError, ValueError) as error:
        print(f"npu-explain: {error}", file=sys.stderr)
        return 2
    if arguments is None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if options.json:
        objects = ", ".join(report.to_json() for report in reports)
        print(objects if len(reports) == 1 else f"[{objects}]")
    elif options.details:
        print("\n\n".join(report.details() for report in reports))
    else:
        print(reports[0] if len(reports) == 1 else table(reports))
    return 0 if all(reports) else 1
