"""Commands that run without a daemon renew vended keys too."""

import pytest

from harness.aws_keys import drop_keys, signed_with
from harness.scripted import ScriptedRest


@pytest.fixture
def vended():
    return []


@pytest.fixture
def source(floefs, minio, events, vended):
    def vend(_identifier):
        keys = minio.temporary_credentials()
        vended.append(keys)
        config = {
            "s3.access-key-id": keys.key_id,
            "s3.secret-access-key": keys.secret,
            "s3.session-token": keys.token,
        }
        return {"config": config}

    drop_keys(floefs)
    with ScriptedRest() as rest:
        rest.tables["db", "events"] = events.iceberg.metadata_location
        rest.vend = vend
        yield rest.source, "--cache", floefs.cache, "--timeout", "5s"


def reject_next_keys(proxy, vended, suffix):
    first = len(vended)
    return proxy.fail(
        400, "ExpiredToken", lambda r: r.key.endswith(suffix) and signed_with(vended[first])(r)
    )


def test_repair_renews_rejected_keys(floefs, proxy, source, vended):
    floefs.succeed("prefetch", *source)
    for path in floefs.cache.glob("objects/*/*"):
        path.unlink()
    fault = reject_next_keys(proxy, vended, ".parquet")
    floefs.succeed("verify", *source, "--repair")
    assert fault.hits > 0
    assert floefs.status(*source)["offline_ready"]


@pytest.mark.parametrize("option", [["--dry-run"], ["--partition", "kind=a"]], ids=["dry", "part"])
def test_reading_manifests_renews_rejected_keys(floefs, proxy, source, vended, option):
    fault = reject_next_keys(proxy, vended, "-m0.avro")
    assert "cannot be read" not in floefs.succeed("prefetch", *source, *option).stderr
    assert fault.hits > 0
