"""Bytes that change on their way from a store are never kept or pushed."""

import base64
import hashlib
import math
import uuid

import pytest

from harness import azure, gcs, handmade, served
from harness.cloud import Front, options
from harness.downloads import INSTALL_TIMEOUT_S
from harness.driver import error_line
from harness.proxy import Fault, Proxy
from harness.s3 import BUCKET
from harness.tls import Authority

pytest_plugins = ["harness.cloud_fixtures"]

DATA = "data/a.parquet"
SMALL = 100_000
LARGE = 9 << 20


def flipped(body):
    middle = len(body) // 2
    return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def damage(proxy, uri, whole, offset=None, times=1, headers=None):
    """Flips one bit of the object, in the answers that hold it."""
    offset = len(whole) // 2 if offset is None else offset
    damaged = whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]

    def bounds(request):
        first, last = (request.range or f"=0-{len(whole)}").partition("=")[2].split("-")
        return int(first), int(last) + 1

    def holds_it(request):
        return request.method == "GET" and request.uri == uri and offset in range(*bounds(request))

    return proxy.add(
        Fault(
            holds_it,
            times,
            body=lambda request: damaged[slice(*bounds(request))],
            headers=headers or {},
        )
    )


def commit(table, rng, size):
    whole = b"PAR1" + rng.randbytes(size) + b"PAR1"
    table.commit(table.file(DATA, whole, handmade.DATA, 1))
    return whole


@pytest.fixture
def table(minio):
    return handmade.Table(handmade.Storage(minio), f"s3://{BUCKET}/{uuid.uuid4().hex}/t")


def assert_copies_right(floefs, uri, whole, harm, *more):
    """Into a cache, and into a target. `harm` damages the next reading, and returns its fault."""
    fault = harm()
    mount = floefs.mount(uri, "--no-background", *more)
    mount.prefetch()
    assert fault.hits == 1
    assert (mount.path / DATA).read_bytes() == whole

    fault = harm()
    floefs.succeed("push", uri, floefs.folder / "target", *more)
    assert fault.hits == 1
    assert (floefs.folder / "target" / DATA).read_bytes() == whole


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_flipped_bit_is_fetched_again(floefs, proxy, table, rng, size):
    whole = commit(table, rng, size)
    assert_copies_right(floefs, table.uri, whole, lambda: damage(proxy, table.stored(DATA), whole))


def test_stored_checksum_is_used_behind_tls(floefs, minio, table, rng):
    whole = commit(table, rng, 2 << 20)
    bucket, key = table.stored(DATA).removeprefix("s3://").split("/", 1)
    digest = base64.b64encode(hashlib.sha256(whole).digest()).decode()
    minio.client.put_object(Bucket=bucket, Key=key, Body=whole, ChecksumSHA256=digest)
    authority = Authority(floefs.folder)
    with Proxy(minio.port, authority.server_context("localhost")) as proxy:
        floefs.env |= {
            "AWS_ENDPOINT_URL": proxy.endpoint("localhost"),
            "AWS_CA_BUNDLE": authority.bundle,
        }
        assert_copies_right(
            floefs, table.uri, whole, lambda: damage(proxy, table.stored(DATA), whole)
        )


def test_metadata_is_checked_too(floefs, proxy, table):
    table.metadata["properties"]["owner"] = "ana"
    uri = table.publish()
    whole = table.get(uri)
    fault = damage(proxy, uri, whole, whole.index(b"ana") + 1)
    mount = floefs.mount(table.uri)
    assert served.metadata(mount.path)["properties"]["owner"] == "ana"
    assert fault.hits == 1


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_lasting_damage_is_an_error(floefs, proxy, table, rng, size):
    whole = commit(table, rng, size)
    damage(proxy, table.stored(DATA), whole, times=math.inf)
    source = (table.uri, "--cache", floefs.cache)
    assert "checksum" in floefs.run("prefetch", *source).stderr
    assert not floefs.status(*source)["offline_ready"]
    assert "checksum" in error_line(floefs.run("push", table.uri, floefs.folder / "target"))
    assert not (floefs.folder / "target" / DATA).exists()
    proxy.heal()
    floefs.succeed("prefetch", *source)


def test_reader_of_a_damaged_range_gets_an_error_and_then_the_right_bytes(
    floefs, proxy, table, rng
):
    whole = commit(table, rng, 2 << 20)
    damage(proxy, table.stored(DATA), whole, offset=10)
    (path,) = (floefs.mount(table.uri, "--no-background").path / "data").iterdir()
    with pytest.raises(OSError, match="Input/output error"):
        path.read_bytes()
    floefs.wait_for_release()
    assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "headers",
    [{"Server": "other"}, {"X-Amz-Server-Side-Encryption": "aws:kms"}],
    ids=["other-server", "kms"],
)
def test_etag_that_only_looks_like_an_md5_is_no_error(floefs, proxy, table, rng, headers):
    whole = commit(table, rng, SMALL)
    proxy.add(
        Fault(headers=headers | {"Etag": f'"{"0123abcd" * 4}"', "X-Amz-Checksum-Crc32": None})
    )
    mount = floefs.mount(table.uri, "--no-background")
    mount.prefetch()
    assert (mount.path / DATA).read_bytes() == whole


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    ("fixture", "root"), [("azurite", azure.ROOT), ("fake_gcs", gcs.ROOT)], ids=["azure", "gcs"]
)
def test_other_clouds(floefs, request, rng, fixture, root, size):
    server = request.getfixturevalue(fixture)
    table = handmade.Table(server, f"{root}/{uuid.uuid4().hex}/t")
    whole = commit(table, rng, size)
    with Front(server) as front:
        damaged = []

        def relay_damaged(call):
            reply = front.relay(call)
            if len(reply.body) >= SMALL and not damaged:
                damaged.append(call)
                reply.body = flipped(reply.body)
            return reply

        front.override(relay_damaged, lambda call: call.path.endswith(DATA))
        mount = floefs.mount(table.uri, "--no-background", *options(server.settings(front.url)))
        mount.prefetch()
        assert damaged
        assert (mount.path / DATA).read_bytes() == whole
