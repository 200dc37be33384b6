"""The report on whether a program is fit for a chip, and its printed forms."""

import dataclasses
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# With these, the short form has at most 24 lines.
MOST_FINDINGS, MOST_SITES, MOST_OPS = 3, 2, 4


class CheckWarning(UserWarning):
    """A kernel gave other values than PyTorch."""


@dataclass(frozen=True)
class Site:
    """Where an op comes from. `module` is a name such as "layers.0.mlp", or empty."""

    op: str
    place: str
    module: str = ""


@dataclass(frozen=True)
class Finding:
    """One cause for which the program is not fit, with every site that has it."""

    kind: str  # "type", "op", "host" or "unseen".
    cause: str
    way_out: str
    sites: tuple[Site, ...]

    def __str__(self) -> str:
        return f"{self.cause}: {self.way_out}"


@dataclass(frozen=True)
class Kernel:
    """A kernel, or a loop that the host runs in its stead. `bytes` are for one launch."""

    name: str
    operations: str
    on_host: bool
    launches: int
    bytes: int | None
    tile: int | None
    blocks: int | None
    sites: tuple[Site, ...]
    notes: tuple[str, ...]  # On the scalars that the host prepares, and on what was not fused.


@dataclass(frozen=True)
class LeftOps:
    """Ops that are not compiled, for one reason."""

    reason: str
    sites: tuple[Site, ...]


@dataclass(frozen=True)
class Estimate:
    launches: int = 0
    bytes: int = 0
    unsized_launches: int = 0  # Their sizes are dynamic, so `bytes` leaves them out.


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a summary; `details()` has every site and kernel."""

    target: str
    findings: tuple[Finding, ...]
    kernels: tuple[Kernel, ...]
    left: tuple[LeftOps, ...]
    before_fusion: Estimate
    after_fusion: Estimate

    @property
    def ok(self) -> bool:
        """Whether all that ran was seen, and the chip can take it."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        estimates = {key: fields.pop(key) for key in ("before_fusion", "after_fusion")}
        return json.dumps({"ok": self.ok, **fields, "estimates": estimates})

    def __str__(self) -> str:
        findings = [_finding_lines(each, MOST_SITES) for each in self.findings[:MOST_FINDINGS]]
        if hidden := len(self.findings[MOST_FINDINGS:]):
            findings[-1].append(f"And {_count(hidden, 'more cause')}.")
        ops = Counter(site.op for each in self.left for site in each.sites)
        names = [f"{op} x{count}" for op, count in ops.most_common(MOST_OPS)]
        left = [f"  {', '.join(names)}{', ...' * (len(ops) > MOST_OPS)}"] * bool(ops)
        causes = [line for each in findings for line in each]
        return _paragraphs([[_verdict(self)], causes, _totals(self) + left, _estimates(self)])

    __repr__ = __str__

    def details(self) -> str:
        findings = [_finding_lines(each, None) for each in self.findings]
        kernels = [line for each in self.kernels for line in _kernel_lines(each)]
        left = [[f"Not compiled, as {x.reason}:", *_site_lines(x.sites, None)] for x in self.left]
        return _paragraphs(
            [[_verdict(self)], *findings, _totals(self), _estimates(self), kernels, *left]
        )


def _paragraphs(paragraphs: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def _size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def _bytes_text(estimate: Estimate) -> str:
    if not estimate.unsized_launches:
        return _size_text(estimate.bytes)
    return f"over {_size_text(estimate.bytes)}" if estimate.bytes else "unknown"


def _verdict(report: Report) -> str:
    if report.ok:
        return f"Fit for {report.target}: it can take all that runs."
    first = report.findings[0]
    verdict = "Not known to be fit" if first.kind == "unseen" else "Not fit"
    more = f" ({_count(len(report.findings), 'cause')} in all)" * (len(report.findings) > 1)
    return f"{verdict} for {report.target}. {first}{more}."


def short_place(place: str) -> str:
    """Without the folder of installed packages, or the current one."""
    return place.rpartition("-packages" + os.sep)[2].removeprefix(os.getcwd() + os.sep)


def _site_lines(sites: Sequence[Site], most: int | None) -> list[str]:
    """A line for each place. The layers of a stack share one."""
    groups: dict[tuple[str, str], list[Site]] = {}
    for site in sites:
        groups.setdefault((site.place, re.sub(r"\b\d+\b", "*", site.module)), []).append(site)
    lines = []
    for (place, pattern), group in list(groups.items())[:most]:
        module = pattern if len({site.module for site in group}) > 1 else group[0].module
        ops = list(dict.fromkeys(site.op for site in group))
        names = ", ".join(ops[:most]) + ", ..." * (len(ops[:most]) < len(ops))
        count = f" ({len(group)} ops)" * (len(group) > len(ops))
        lines.append(f"  {short_place(place)}{module and ' in '}{module}: {names}{count}")
    if len(groups) > len(lines):
        lines.append(f"  and {_count(len(groups) - len(lines), 'more place')}")
    return lines


def _finding_lines(finding: Finding, most: int | None) -> list[str]:
    return [f"{finding} ({_count(len(finding.sites), 'op')}).", *_site_lines(finding.sites, most)]


def _totals(report: Report) -> list[str]:
    kernels = [each for each in report.kernels if not each.on_host]
    launches = _count(sum(each.launches for each in kernels), "launch")
    compiled = _count(sum(len(each.sites) for each in kernels), "op")
    left = sum(len(each.sites) for each in report.left)
    return [
        f"In kernels: {compiled}, as {_count(len(kernels), 'kernel')} and {launches}.",
        f"Not compiled: {_count(left, 'op')}.",
    ]


def _estimates(report: Report) -> list[str]:
    before, after = report.before_fusion, report.after_fusion
    rows = [
        ("Estimates", "before fusion", "after fusion"),
        ("  launches", f"{before.launches:,}", f"{after.launches:,}"),
        ("  bytes moved", _bytes_text(before), _bytes_text(after)),
    ]
    lines = [f"{name:<13}{first:>16}{second:>15}" for name, first, second in rows]
    if after.unsized_launches:
        lines.append(
            f"  The bytes leave out {_count(after.unsized_launches, 'launch')} of dynamic size."
        )
    return lines


def _kernel_lines(kernel: Kernel) -> list[str]:
    facts = [_count(kernel.launches, "run" if kernel.on_host else "launch")]
    if kernel.bytes is not None:
        facts.append(f"about {_size_text(kernel.bytes)} each")
    if kernel.blocks is not None:
        facts.append(f"tile {kernel.tile}, {_count(kernel.blocks, 'block')}")
    title = "Host loop" if kernel.on_host else f"Kernel {kernel.name}"
    notes = [f"  {note}" for note in (kernel.operations, *kernel.notes)]
    return [f"{title}: {'; '.join(facts)}", *_site_lines(kernel.sites, None), *notes]


def table(reports: Sequence[Report]) -> str:
    """A row for each target."""
    rows = [("target", "fit", "launches*", "bytes moved*", "first cause")]
    for report in reports:
        after, first = report.after_fusion, str(report.findings[0]) if report.findings else ""
        fit = "yes" if report.ok else "no"
        rows.append((report.target, fit, f"{after.launches:,}", _bytes_text(after), first))
    width = max(len(row[0]) for row in rows)
    lines = [f"{a:<{width}}  {b:<3}  {c:>9}  {d:>12}  {e}".rstrip() for a, b, c, d, e in rows]
    return "\n".join([*lines, "* Estimates, after fusion."])
