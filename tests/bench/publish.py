"""Updates the table of the performance page from the saved figures, and draws its chart anew.

The page is the record: rows that were not measured in this checkout stay as it has them. Remove
the row of a benchmark that is gone by hand.
"""

import sys
from pathlib import Path

from bench import chart, report

DOCS = Path(__file__).parents[2] / "docs/reference"
# Targets and verdicts are for whoever runs the benchmarks, and stay in their output.
HEADINGS = [heading for heading in report.HEADINGS if heading not in ("Target", "Verdict")]


def markdown(cells):
    return f"| {' | '.join(cells)} |"


def published_cells(row):
    cells = dict(zip(report.HEADINGS, report.cells(row), strict=True))
    cells["Memory"] = "" if row.anon_mib is None else report.amount(row.anon_mib, "MiB")
    return [cells[heading] for heading in HEADINGS]


def split_page(page):
    """The text before the table's rows, their cells, and the text after them."""
    head = f"{markdown(HEADINGS)}\n{'|---' * len(HEADINGS)}|\n"
    before, found, rest = page.partition(head)
    if not found:
        sys.exit(f"publish: performance.md has no table that starts with\n{head}")
    lines = rest.splitlines(keepends=True)
    count = next((n for n, line in enumerate(lines) if not line.startswith("|")), len(lines))
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:count]]
    return before + head, rows, "".join(lines[count:])


def main():
    saved = report.load()
    if not saved:
        sys.exit("publish: there are no figures yet; tests/bench/run saves them")
    page = DOCS / "performance.md"
    before, old_rows, after = split_page(page.read_text())
    new_rows = [published_cells(row) for rows in saved.values() for row in rows or []]
    rows = {cells[0]: cells for cells in old_rows + new_rows}

    page.write_text(before + "".join(f"{markdown(cells)}\n" for cells in rows.values()) + after)
    (DOCS / "performance.svg").write_text(chart.draw(rows))
    print(f"{len(new_rows)} of the {len(rows)} rows in {page} are from {report.FIGURES}")


if __name__ == "__main__":
    main()
