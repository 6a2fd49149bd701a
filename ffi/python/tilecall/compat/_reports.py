"""`triton.testing.perf_report`: tables and plots of timings."""

import csv
import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


@dataclasses.dataclass
class Benchmark:
    """One table of `perf_report`: a row for each of `x_vals`, a column for each of `line_vals`."""

    x_names: list[str]
    x_vals: list[Any]
    line_arg: str
    line_vals: list[Any]
    line_names: list[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


class Mark:
    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | list[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        *,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Plots need matplotlib, and `return_df` needs pandas."""
        given, frames = self.benchmarks, []
        for bench in [given] if isinstance(given, Benchmark) else given:
            unit = f" ({bench.ylabel})" if bench.ylabel else ""
            header = [*bench.x_names, *(f"{name}{unit}" for name in bench.line_names)]
            rows = [self._row(bench, x, kwargs) for x in bench.x_vals]
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
            if bench.plot_name and (show_plots or save_path):
                _plot(bench, rows, show_plots, save_path)
            if diff_col and len(bench.line_names) == 2:
                header, rows = [*header, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
            cells = [header, *([_cell(value, save_precision) for value in row] for row in rows)]
            if print_data:
                _print_table(bench.plot_name, cells)
            if save_path:
                with Path(save_path, f"{bench.plot_name}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows(cells)
            if return_df:
                frames.append(importlib.import_module("pandas").DataFrame(rows, columns=header))
        return (frames[0] if isinstance(given, Benchmark) else frames) if return_df else None

    def _row(self, bench: Benchmark, x: Any, kwargs: dict[str, Any]) -> list[Any]:
        row = list(x) if isinstance(x, list | tuple) else [x] * len(bench.x_names)
        if len(row) != len(bench.x_names):
            raise ValueError(f"{x!r} does not have a value for each of {bench.x_names}")
        named = dict(zip(bench.x_names, row, strict=True))
        for line in bench.line_vals:
            result = self.fn(**named, **{bench.line_arg: line}, **bench.args, **kwargs)
            # A triple is the value with its range.
            row.append(result[0] if isinstance(result, list | tuple) else result)
        return row


def _cell(value: Any, precision: int) -> str:
    return f"{value:.{precision}f}" if isinstance(value, float) else str(value)


def _print_table(title: str, cells: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(f"{title}:")
    for row in cells:
        print("  ".join(map(str.rjust, row, widths)))


def _plot(bench: Benchmark, rows: list[list[Any]], show: bool, folder: str) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        print(f"`{bench.plot_name}` is not plotted, for want of matplotlib", file=sys.stderr)
        return
    pyplot = importlib.import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots()
    for line, name in enumerate(bench.line_names):
        color, style = bench.styles[line] if bench.styles else (None, None)
        values = [row[len(bench.x_names) + line] for row in rows]
        axes.plot([row[0] for row in rows], values, label=name, color=color, linestyle=style)
    scales = {"xscale": bench.x_log, "yscale": bench.y_log}
    axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
    axes.set(**{axis: "log" for axis, is_log in scales.items() if is_log})
    axes.legend()
    if folder:
        figure.savefig(Path(folder, f"{bench.plot_name}.png"))
    if show:
        pyplot.show()
    pyplot.close(figure)


def perf_report(benchmarks: Benchmark | list[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)
