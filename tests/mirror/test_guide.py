"""Runs the commands of docs/guides/staging-mirror.md."""

import json
from datetime import UTC, datetime

import pytest

from harness import nessie
from harness.downloads import INSTALL_TIMEOUT_S
from harness.guide import Guide

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)


def test_the_staging_mirror_works_as_written(floefs, pair):
    main, orders = pair.branch("main"), pair.table("orders")
    first = main.commit({"sales/orders": orders.append(1), "hr/pay": pair.table("pay").append(9)})
    then = datetime.now(UTC).isoformat(timespec="microseconds")
    release = pair.branch("release-1", first, "TAG")
    pair.branch("scratch", first)

    ours = {
        "main": main.name,
        "release-": f"{pair.prefix}release-",
        "s3://staging/wh": pair.target,
        "2026-03-01T12:00": then,
    }
    for name, site in {"prod": pair.production, "staging": pair.mirror}.items():
        ours |= {
            f"nessie+https://nessie.{name}.example.com/api/v2": nessie.source(site.catalog.port),
            f"https://s3.{name}.example.com": site.store.endpoint,
            f"{name.upper()}_KEY": site.store.credentials.key_id,
            f"{name.upper()}_SECRET": site.store.credentials.secret,
        }
    guide = Guide("staging-mirror.md", floefs, ours)

    guide.run("Describe both sides")
    guide.run("Make the mirror")
    assert pair.names() == ["main", "release-1"]
    assert pair.rows(main) == {"sales.orders": [1]}

    second = main.commit({"sales/orders": orders.append(2)})
    pair.branch("release-2", second, "TAG")
    release.delete()
    audited = json.loads(guide.run("Keep it current").splitlines()[-1])
    assert audited["source_hash"] == second
    assert pair.names() == ["main", "release-2"]

    guide.run("Go back to an earlier state")
    assert pair.rows(main) == {"sales.orders": [1]}
    guide.run("Return to the present")
    assert pair.rows(main) == {"sales.orders": [1, 2]}
    assert guide.unrun == {}
