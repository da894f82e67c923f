"""tests/bench/publish changes only the rows that were measured."""

import shutil

from bench import publish, report
from bench.row import Figure, Row


def test_publishing_one_row_leaves_the_rest_of_the_page(tmp_path, monkeypatch):
    page = tmp_path / "performance.md"
    shutil.copy(publish.DOCS / page.name, page)
    before = page.read_text().splitlines()
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    monkeypatch.setattr(report, "FIGURES", tmp_path / "figures.json")
    missed = Row("Durable prefetch of many", 3, peer=Figure("s5cmd", 2), max_ratio=1, anon_mib=99)
    report.save("prefetch", [missed], ["prefetch"])

    publish.main()
    pairs = zip(before, page.read_text().splitlines(), strict=True)
    assert [new for old, new in pairs if new != old] == [
        f"| {missed.work} | 3.00 s | 2.00 s (s5cmd) | 1.50{report.TIMES} |  | 99 MiB |"
    ]
    assert "3.00 s (floefs)" in (tmp_path / "performance.svg").read_text()
