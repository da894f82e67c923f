"""The chart of the performance page: floefs's time beside its best peer's, as SVG."""

from html import escape

# The rows that are drawn, by their work, under shorter names and in groups.
GROUPS = {
    "Cold scans": {
        "Cold column of wide, pyarrow": "One column, pyarrow",
        "Cold column of wide, DuckDB": "One column, DuckDB",
        "Cold column of wide, Polars": "One column, Polars",
        "Cold full scan of wide, pyarrow": "All of 8 large files",
        "Cold full scan of many, pyarrow": "All of 2,000 small files",
    },
    "A durable copy": {
        "Durable prefetch of wide": "8 large files",
        "Durable prefetch of many": "2,000 small files",
        "Prefetch of 200 manifests with position deletes": "200 manifests, with deletes",
    },
    "Bucket to bucket": {
        "Push of wide between two servers": "8 large files",
        "Push of many between two servers": "2,000 small files",
    },
    "Cached reads": {
        "Cached sequential, hot, passthrough": "Sequential, passthrough",
        "Cached sequential, hot": "Sequential, no passthrough",
        "Open, read and close 2,000 cached files": "2,000 small files",
    },
}
WIDTH = 760
MARGIN = 20
BARS_X = 220
LONGEST_BAR = 340
BAR_HEIGHT = 13
BAR_STEP = 16
ROW_STEP = 44
HEADING_STEP = 28

# The chart has a ground of its own, since a page's theme need not be the browser's.
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif }
.ground { fill: #ffffff; stroke: #d1d9e0 } .ink { fill: #1f2328 } .faint { fill: #59636e }
.floefs { fill: #0969da } .peer { fill: #afb8c1 }
.title { font-size: 16px } .small { font-size: 12px } .bold { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  .ground { fill: #0d1117; stroke: #3d444d } .ink { fill: #f0f6fc } .faint { fill: #9198a1 }
  .floefs { fill: #4493f8 } .peer { fill: #59636e }
}
"""


def text(x, y, classes, words):
    return f'<text x="{x:.0f}" y="{y}" class="{classes}">{escape(words)}</text>'


def bar(y, share, colour, ink, label):
    length = max(2, share * LONGEST_BAR)
    size = f'width="{length:.0f}" height="{BAR_HEIGHT}"'
    yield f'<rect x="{BARS_X}" y="{y}" {size} rx="2" class="{colour}"/>'
    yield text(BARS_X + length + 8, y + BAR_HEIGHT - 2, f"small {ink}", label)


def pair(y, name, cells):
    """Two bars, on a scale of their own."""
    _, ours, peer, ratio_cell, *_ = cells
    ratio = float(ratio_cell[:-1])
    yield text(MARGIN, y + BAR_STEP + 3, "ink", name)
    yield from bar(y, min(ratio, 1), "floefs", "bold floefs", f"{ours} (floefs)")
    yield from bar(y + BAR_STEP, min(1 / ratio, 1), "peer", "faint", peer)


def draw(rows):
    """`rows` are the table's cells by work. Those that it lacks are left out."""
    title = "floefs against the best peer for each job"
    note = "Shorter is faster; each pair has its own scale. S3 is 30 ms away, at 50 MB/s a stream."
    parts = [text(MARGIN, 32, "title bold ink", title), text(MARGIN, 52, "faint", note)]
    y = 66
    for heading, names in GROUPS.items():
        parts.append(text(MARGIN, y + 18, "bold ink", heading))
        y += HEADING_STEP
        for work in filter(rows.get, names):
            parts += pair(y, names[work], rows[work])
            y += ROW_STEP
    height = y + 6
    frame = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    ground = f'x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect {ground} class="ground"/>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)
