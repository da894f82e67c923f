"""Tables that are rebuilt every day, as dbt rebuilds them, are no disaster."""

import pytest

from crash.lake import LARGE, Lake
from crash.lake_catalogs import open_catalog
from crash.lake_model import Copies
from crash.lake_site import COLLECTION_S, Site
from harness import versions
from harness.clock import DAY, HOUR
from harness.downloads import INSTALL_TIMEOUT_S
from harness.soak import IS_SOAK

DAYS, RETENTION_S = 30, 7 * DAY
SMALL = ("customers", "items", "orders", "payments", "visits")


def todays_jobs(lake, rng):
    """Three at once. The large table is never dropped outright, which would be a loss."""
    first, *others = rng.sample(SMALL, 2)
    jobs = [rng.choice((lake.swap, lake.replace, lake.drop_and_create))(first)]
    return jobs + [rng.choice((lake.swap, lake.replace))(name) for name in (*others, LARGE)]


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
@pytest.mark.parametrize("kind", ("sql", "rest", "nessie") if IS_SOAK else ("sql",))
def test_a_month_of_rebuilds_starts_no_hold_and_is_freed(floefs, proxy, s3, rng, kind):
    with open_catalog(kind, floefs.folder, s3, proxy) as catalog:
        lake = Lake(s3, catalog, rng)
        for name in (LARGE, *SMALL):
            lake.create(name)
        site, copies = Site(floefs, lake), Copies(lake)
        site.mount("--interval", "1h")
        in_use_at = {}  # by a data file's bytes

        def poll():
            floefs.succeed("prefetch", site.path)
            is_ok, status = site.check()
            assert (is_ok, status["hold"]) == (True, None), status
            assert site.shown(status).keys() == lake.listed.keys()
            return status

        def pass_time(seconds):
            """It ends with a poll, and the ten minutes after which a daemon has collected."""
            site.advance(seconds - COLLECTION_S)
            floefs.succeed("wait", site.path)
            site.advance(COLLECTION_S)

        def note_files():
            for uri, contents in lake.bucket.files.items():
                if uri.endswith(".parquet"):
                    in_use_at[contents] = site.now()

        def is_freed():
            old = {file for file, at in in_use_at.items() if at < site.now() - RETENTION_S - DAY}
            return not old & versions.cached_contents(floefs.cache)

        status = poll()
        for day in range(DAYS):
            for name, path in site.shown(status).items():
                copies.add(name, path, site.now())
            pass_time(DAY - 2 * HOUR)
            # The daemon collects by itself.
            site.run_until(is_freed, f"the garbage of day {day} to be freed")
            copies.renew(lake.listed, site.now())
            copies.release(site.now() - RETENTION_S)
            with site.primary_withheld(proxy):
                copies.check(site.now())

            jobs, seen_share = todays_jobs(lake, rng), rng.choice((0, 0.3, 1))
            while jobs:
                job = rng.choice(jobs)
                note_files()
                if next(job, "done") == "done":
                    jobs.remove(job)
                if rng.random() < seen_share:
                    poll()
            status = poll()
            site.advance(2 * HOUR)

        pass_time(RETENTION_S + DAY)
        site.run_until(lambda: poll()["retained_bytes"] == 0, "all garbage to be freed")
        assert poll()["dropped"] == []
        live = set(lake.bucket.files.values())
        # Files leave the disk after the commit that `status` sees.
        garbage = in_use_at.keys() - live
        site.run_until(
            lambda: not garbage & versions.cached_contents(floefs.cache), "the files to be removed"
        )
        assert "--accept-drops" not in (floefs.cache / "floefs.log").read_text()
