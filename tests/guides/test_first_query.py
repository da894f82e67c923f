"""Runs the commands of docs/guides/first-query.md."""

import re

from harness.downloads import TOP
from harness.guide import Guide
from harness.prerequisites import need_fuse


def events_by_city(output):
    return dict(re.findall(r"(Longyearbyen|Nuuk|Tromsø|Ushuaia)\D+(\d+)", output))


def test_the_first_query_works_as_written(floefs, tmp_path):
    need_fuse()
    demo = tmp_path / "demo"
    guide = Guide("first-query.md", floefs, {"/tmp/demo": demo, "examples/": f"{TOP}/examples/"})

    guide.run("Write a table")
    assert "v1.metadata.json" in guide.run("Mount it")
    answer = events_by_city(guide.run("Query it"))
    assert list(answer.values()) == ["75000"] * 4
    assert not floefs.status(demo / "lake")["offline_ready"]
    guide.run("Copy the rest")
    assert floefs.status(demo / "lake")["offline_ready"]
    assert events_by_city(guide.run("Query it without the primary")) == answer
    guide.run("Clean up")
    assert not demo.exists()
    assert guide.unrun == {}
