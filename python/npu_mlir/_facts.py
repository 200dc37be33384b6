"""Gathers what the compiler says of each piece of a program into one report."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from npu_mlir import _C
from npu_mlir._report import Estimate, Finding, Kernel, LeftOps, Report, Site, short_place

# What to use where a chip lacks a type, best first.
STAND_INS = {
    "bf16": ("f16", "f32"),
    "f16": ("bf16", "f32"),
    "f32": ("bf16", "f16"),
    "f64": ("f32", "bf16", "f16"),
    "i8": ("i16", "i32"),
    "ui8": ("i16", "i32"),
    "i16": ("i32",),
    "ui16": ("i32",),
    "ui32": ("i64", "i32"),
    "i64": ("i32",),
    "ui64": ("i64", "i32"),
}
KINDS = ("type", "op", "host", "unseen")  # In the order that they are reported.


def read_facts(source: str | bytes, *file_and_target: str | None, fused: bool = True) -> Any:
    """As lib/passes/report/facts.c writes them."""
    emission = _C.EMIT_FACTS if fused else _C.EMIT_UNFUSED_FACTS
    return json.loads(_C.translate(source, emission, *file_and_target)[0])


def _with_work(estimate: Estimate, facts: Any, runs: int) -> Estimate:
    sizes = [work["bytes"] for work in facts["work"] if work["kind"] != "host scalar"]
    return Estimate(
        estimate.launches + runs * len(sizes),
        estimate.bytes + runs * sum(filter(None, sizes)),
        estimate.unsized_launches + runs * sizes.count(None),
    )


class Reporter:
    """`sites` translate the places that a piece's MLIR names. Without them, a place is itself."""

    def __init__(self, target: str = "", element_types: list[str] | None = None) -> None:
        self.target, self.element_types = target, element_types or []
        self.findings: dict[tuple[str, str, str], list[Site]] = {}
        self.left: dict[str, list[Site]] = {}
        self.kernels: list[Kernel] = []
        self.before = self.after = Estimate()

    def add_finding(self, kind: str, cause: str, way_out: str, sites: list[Site]) -> None:
        self.findings.setdefault((kind, cause, way_out), []).extend(sites)

    def add_lacking_type(self, name: str, sites: list[Site]) -> None:
        stand_ins = [each for each in STAND_INS.get(name, ()) if each in self.element_types]
        way_out = f"use {stand_ins[0]}" if stand_ins else "compute in a type that it has"
        self.add_finding("type", f"{self.target} has no {name}", way_out, sites)

    def add_left(self, reason: str, sites: list[Site]) -> None:
        self.left.setdefault(reason, []).extend(sites)

    def add_misfits(self, facts: Any, sites: Mapping[str, list[Site]]) -> None:
        # One op may have become several loops.
        place_of = lambda x: x["op_place" if sites and x["place"] not in sites else "place"]
        causes = {(place_of(x), x["kind"], x["cause"]): x["op"] for x in facts["misfits"]}
        for (place, kind, cause), op in causes.items():
            where = sites.get(place, [Site(op, place)])
            if kind == "type":
                self.add_lacking_type(cause, where)
            elif kind == "op":
                way_out = "compute it from ops that the chip has"
                self.add_finding(kind, f"{self.target} has no {cause}", way_out, where)
            else:
                way_out = "write it as ops on whole tensors of the device"
                self.add_finding(kind, f"The host runs an op, as {cause}", way_out, where)

    def add_estimates(self, unfused: Any, fused: Any, runs: int) -> None:
        self.before = _with_work(self.before, unfused, runs)
        self.after = _with_work(self.after, fused, runs)

    def add_kernels(
        self, facts: Any, sites: Mapping[str, list[Site]], runs: int, prefix: str = ""
    ) -> None:
        launches: dict[Any, list[Any]] = {}
        for work in facts["work"]:
            if work["kind"] == "kernel":
                launches.setdefault(work["name"], []).append(work)
            elif work["kind"] == "host loop":
                launches.setdefault((work["operations"], work["bytes"]), []).append(work)
        for works in launches.values():
            kernel = _kernel(works, sites, runs)
            self.kernels.append(dataclasses.replace(kernel, name=prefix + kernel.name))

    def report(self) -> Report:
        findings = [Finding(*key, tuple(sites)) for key, sites in self.findings.items()]
        findings.sort(key=lambda each: (KINDS.index(each.kind), -len(each.sites)))
        left = [LeftOps(reason, tuple(sites)) for reason, sites in self.left.items()]
        return Report(
            self.target, tuple(findings), tuple(self.kernels), tuple(left), self.before, self.after
        )


def _notes(work: Any, sites: Mapping[str, list[Site]]) -> list[str]:
    def shown(place: str) -> str:
        return short_place(sites[place][0].place if place in sites else place)

    scalars = [
        f"a {'0-D ' * x['is_tensor']}{x['from']} at {shown(x['place'])} is prepared on the host "
        f"and passed by value as {x['to']}"
        for x in work.get("scalars", ())
    ]
    apart = [
        f"not fused with {x['from']} at {shown(x['place'])}: {x['why']}" for x in work["apart"]
    ]
    return scalars + apart


def _kernel(works: list[Any], sites: Mapping[str, list[Site]], runs: int) -> Kernel:
    first = works[0]
    on_host = first["kind"] != "kernel"
    places = dict.fromkeys(place for work in works for place in work["places"])
    return Kernel(
        "host" if on_host else first["name"],
        first["operations"],
        on_host,
        runs * len(works),
        first["bytes"],
        first.get("tile"),
        first.get("blocks"),
        tuple(site for place in places for site in sites.get(place, [Site(first["kind"], place)])),
        tuple(dict.fromkeys(note for work in works for note in _notes(work, sites))),
    )


def explain_mlir(source: bytes, name: str, target: str | None) -> Report:
    facts = read_facts(source, name, target)
    reporter = Reporter(facts["target"], facts["element_types"])
    reporter.add_misfits(facts, {})
    reporter.add_estimates(read_facts(source, name, target, fused=False), facts, 1)
    reporter.add_kernels(facts, {}, 1)
    for work in facts["work"]:
        if work["kind"] in ("op", "loop"):
            reporter.add_left("no kernel can do it", [Site(work["name"], work["places"][0])])
    return reporter.report()
