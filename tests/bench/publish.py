"""Updates the table in docs/performance.md from the saved figures, and draws its chart anew.

The page is the record: rows that were not measured in this checkout stay as it has them.
"""

import sys
from pathlib import Path

from bench import chart, report

DOCS = Path(__file__).parents[2] / "docs"


def markdown(cells):
    return f"| {' | '.join(cells)} |"


def split_page(page):
    """The text before the table's rows, their cells, and the text after them."""
    head = f"{markdown(report.HEADINGS)}\n{'|---' * len(report.HEADINGS)}|\n"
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
    new_rows = [report.cells(row) for rows in saved.values() for row in rows or []]
    # Once every benchmark has run, any other row belongs to one that is gone.
    kept_rows = old_rows if None in saved.values() else []
    rows = {cells[0]: cells for cells in kept_rows + new_rows}

    page.write_text(before + "".join(f"{markdown(cells)}\n" for cells in rows.values()) + after)
    (DOCS / "performance.svg").write_text(chart.draw(rows))
    print(f"{len(new_rows)} of the {len(rows)} rows in {page} are from {report.FIGURES}")


if __name__ == "__main__":
    main()
