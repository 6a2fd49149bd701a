"""The measurements, and their Markdown tables."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from workloads import Config


@dataclass
class Entry:
    """How one compiler, or the library, did on a workload."""

    us: float | None = None
    config: Config = field(default_factory=dict)
    compile_ms: list[float] = field(default_factory=list)
    timings: list[tuple[Config, float]] = field(default_factory=list)

    def record(self, config: Config, us: float) -> None:
        self.timings.append((config, us))
        self.config, self.us = min(self.timings, key=lambda timing: timing[1])

    @property
    def typical_compile_ms(self) -> float | None:
        return statistics.median(self.compile_ms) if self.compile_ms else None


@dataclass
class Row:
    group: str
    name: str
    bytes: int = 0
    flops: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    machine: str = ""
    needs_restart: bool = False
    """Whether a failure may have left the CUDA context unusable."""

    def __getitem__(self, who: str) -> Entry:
        return self.entries.get(who, Entry())

    def advantage(self, peer: str, cost: Callable[[Entry], float | None]) -> float | None:
        theirs, ours = cost(self[peer]), cost(self["tilecall"])
        return theirs / ours if theirs and ours else None

    def rate(self) -> str:
        if not (us := self["tilecall"].us):
            return ""
        if self.flops:
            return f"{self.flops / us / 1e6:.0f} TFLOP/s"
        return f"{self.bytes / us / 1e6:.2f} TB/s"


def figure(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def settings(config: Config) -> str:
    return " ".join(f"{name.removeprefix('num_')}={value}" for name, value in config.items())


COLUMNS: dict[str, Callable[[Row], str]] = {
    "workload": lambda row: row.name + (" (FAILED)" if row.failures else ""),
    "library µs": lambda row: figure(row["library"].us, 1),
    "Triton µs": lambda row: figure(row["triton"].us, 1),
    "tilecall µs": lambda row: figure(row["tilecall"].us, 1),
    "speed over Triton": lambda row: figure(row.advantage("triton", lambda e: e.us), 2),
    "tilecall's rate": Row.rate,
    "Triton compile ms": lambda row: figure(row["triton"].typical_compile_ms, 0),
    "tilecall compile ms": lambda row: figure(row["tilecall"].typical_compile_ms, 0),
    "Triton's best": lambda row: settings(row["triton"].config),
    "tilecall's best": lambda row: settings(row["tilecall"].config),
}
MEANS: dict[str, Callable[[Row], float | None]] = {
    "speed over Triton": lambda row: row.advantage("triton", lambda e: e.us),
    "speed over the library": lambda row: row.advantage("library", lambda e: e.us),
    "compile speed over Triton": lambda row: row.advantage(
        "triton", lambda e: e.typical_compile_ms
    ),
}


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(titles: list[str]) -> str:
    return f"{line(titles)}\n{line('---' for _ in titles)}"


def describe(row: Row) -> str:
    return line(cell(row) for cell in COLUMNS.values())


def summarise(rows: list[Row]) -> str:
    def mean(ratios: list[float | None]) -> str:
        if not (known := [ratio for ratio in ratios if ratio]):
            return ""
        return f"{statistics.geometric_mean(known):.2f} (worst {min(known):.2f}, of {len(known)})"

    lines = [heading(["geometric mean", *MEANS])]
    for group in dict.fromkeys(row.group for row in rows):
        members = [row for row in rows if row.group == group]
        lines.append(line([group, *(mean([of(row) for row in members]) for of in MEANS.values())]))
    return "\n".join(lines)
