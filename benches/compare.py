"""Compares tilecall with Triton, and with PyTorch's own kernels, on a GPU.

Both compilers get the same source and configurations in one process, with empty caches. Each
configuration's output is poisoned, and then checked against a float64 reference. Those that pass
are timed as CUDA graphs in interleaved rounds, and each compiler is credited with its best.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch

import measure
import report
from report import Row
from workloads import groups

COMPILERS = ["triton", "tilecall"]


def measure_all(chosen: list[tuple[str, str]], compilers: list[str]) -> Iterator[Row]:
    """Measures in a child, and replaces it after a fault, which no CUDA context survives."""
    waiting = list(chosen)
    while waiting:
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as child:
            os.environ.update(
                CUDA_CACHE_DISABLE="1", TRITON_CACHE_DIR=cache, TILECALL_CACHE_DIR=cache
            )
            machine = child.submit(measure.start, compilers).result()
            if waiting == chosen:
                print(f"{machine}\n\n{report.heading(list(report.COLUMNS))}")
            while waiting:
                group, name = waiting.pop(0)
                try:
                    row = child.submit(measure.measure, group, name, compilers).result()
                except Exception as error:
                    row = Row(group, name, failures=[repr(error)], needs_restart=True)
                row.machine = machine
                yield row
                if row.needs_restart:
                    break


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="groups, or prefixes of names, with commas")
    parser.add_argument("--compilers", default=",".join(COMPILERS), help="default: %(default)s")
    parser.add_argument("--json", type=Path, help="also write every measurement to this file")
    parser.add_argument("--chart", type=Path, help="also draw the speeds; needs Matplotlib")
    parser.add_argument(
        "--check", action="store_true", help="only check tilecall, at small sizes and with no GPU"
    )
    options = parser.parse_args()

    compilers, wanted = options.compilers.split(","), options.only.split(",")
    known = [(group, name) for group, members in groups().items() for name in members]
    matches = {word: [w for w in known if w[0] == word or w[1].startswith(word)] for word in wanted}
    chosen = [workload for workload in known if any(workload in m for m in matches.values())]
    for word in wanted:
        if not matches[word]:
            parser.error(f"no workload matches `{word}`: {', '.join(name for _, name in known)}")
    if not set(compilers) <= set(COMPILERS):
        parser.error(f"the compilers are {' and '.join(COMPILERS)}")
    for compiler in ["tilecall"] if options.check else compilers:
        if not importlib.util.find_spec(compiler):
            parser.error(f"{compiler} is not installed; `--compilers` chooses which to run")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("`--chart` needs Matplotlib")
    if not options.check and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; `--check` runs without one")

    rows = []
    checks = (measure.check_on_host(*workload) for workload in chosen)
    for row in checks if options.check else measure_all(chosen, compilers):
        rows.append(row)
        verdict = f"{row.name}: {'FAILED' if row.failures else 'right'}"
        print(verdict if options.check else report.describe(row), flush=True)
        for failure in row.failures:
            print(f"{row.name}: {failure}", file=sys.stderr, flush=True)
        if options.json:
            options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    if not options.check:
        print(f"\n{report.summarise(rows)}")
        if options.chart:
            importlib.import_module("chart").draw(rows, options.chart)
    return int(any(row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
