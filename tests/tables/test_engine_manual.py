"""The snippets in docs/reference/engines.md run as they stand, but for the mountpoint."""

import re

import pytest

from harness import engines, spark
from harness.downloads import INSTALL_TIMEOUT_S, TOP

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)

MANUAL = (TOP / "docs/reference/engines.md").read_text()
SNIPPETS = {
    heading.lower(): code
    for heading, code in re.findall(
        r"^## (\w+)\n(?:(?!^## ).)*?^```python\n(.*?)^```", MANUAL, re.M | re.S
    )
}
ENGINES = ["spark", *engines.ENGINES, "clickhouse"]


@pytest.fixture(params=ENGINES)
def engine(request):
    """Installed before a mount waits for it."""
    if request.param == "spark":
        spark.shared()
    else:
        engines.engine_environment(request.param)
    return request.param


def test_snippet_reads_the_live_rows(engine, new_table, lake, replicate):
    table = new_table("db/events")
    data = table.data("data/a.parquet", range(4))
    table.commit(data, table.position_deletes("data/deletes.parquet", (data, [1])))

    assert "/mnt/lake" in SNIPPETS[engine]
    code = SNIPPETS[engine].replace("/mnt/lake", str(replicate(lake)))
    if engine == "spark":
        rows = spark.shared().run_python(code)
    else:
        rows = engines.run_python(engine, code)
    assert rows == [{"id": 0}, {"id": 2}, {"id": 3}]


def test_manual_names_the_spark_runtime_that_is_tested():
    assert spark.ARTIFACTS[0] in MANUAL
