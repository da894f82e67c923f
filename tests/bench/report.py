"""Rows as the cells of a table, and as JSON between runs."""

import json
from dataclasses import asdict
from pathlib import Path

from bench.row import Figure, Row

FIGURES = Path(__file__).parents[2] / "build/bench-figures.json"
HEADINGS = ["Work", "floefs", "Peer", "Ratio", "Target", "Physical limit", "Memory", "Verdict"]
VERDICTS = {True: "met", False: "MISSED", None: ""}
TIMES = "\N{MULTIPLICATION SIGN}"


def amount(value, unit):
    if unit == "s":
        return f"{value * 1000:.3g} ms" if value < 0.999 else f"{value:.2f} s"
    return f"{value:,.1f} MB" if unit == "MB" else f"{value:,.0f} {unit}"


def named(figure, unit):
    return f"{amount(figure.value, unit)} ({figure.name})" if figure else ""


def target(row):
    if row.max_value is not None:
        return f"≤ {row.max_value:g} {row.unit}"
    return "" if row.max_ratio is None else f"≤ {row.max_ratio:g}{TIMES}"


def memory(row):
    if row.anon_mib is None:
        return ""
    excess = f" > {row.max_anon_mib:g}" if row.anon_mib > row.max_anon_mib else ""
    return f"{row.anon_mib:.0f}{excess} MiB"


def cells(row):
    """One for each of HEADINGS."""
    return [
        row.work,
        amount(row.value, row.unit),
        named(row.peer, row.unit),
        "" if row.ratio is None else f"{row.ratio:.{3 if row.ratio < 0.1 else 2}f}{TIMES}",
        target(row),
        named(row.limit, row.unit),
        memory(row),
        VERDICTS[row.is_met],
    ]


def print_table(rows):
    lines = [HEADINGS, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def saved_fields():
    return json.loads(FIGURES.read_text()) if FIGURES.exists() else {}


def save(benchmark, rows, names):
    """Replaces one benchmark's rows. The file has a key for each of `names`, in their order."""
    saved = saved_fields() | {benchmark: [asdict(row) for row in rows]}
    FIGURES.write_text(json.dumps({name: saved.get(name) for name in names}, indent=1) + "\n")


def load():
    """The saved rows by benchmark: None for one that has not run."""

    def revive(fields):
        figures = {key: Figure(**fields[key]) for key in ("peer", "limit") if fields[key]}
        return Row(**fields | figures)

    return {name: rows and [*map(revive, rows)] for name, rows in saved_fields().items()}
