"""Fixtures for tests of what tables hold: tables written by Spark, and tables built by hand."""

import contextlib
import uuid

import pytest

from harness import handmade, spark
from harness.driver import Floefs, binary_under_test
from harness.proxy import Proxy
from harness.s3 import BUCKET, client_environment


@pytest.fixture(scope="session")
def storage(s3):
    return handmade.Storage(s3)


@pytest.fixture(scope="module")
def started_spark():
    """Started before a mount waits for it. The test needs a timeout for the installation."""
    return spark.shared()


@pytest.fixture
def lake():
    """The URI of an empty folder on S3."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def new_table(storage, lake):
    """Makes a handmade.Table in `lake`."""
    return lambda name="t", **options: handmade.Table(storage, f"{lake}/{name}", **options)


@pytest.fixture
def table(new_table):
    return new_table()


@pytest.fixture
def replicate(floefs, proxy):
    """Mounts a source, copies it, cuts the primary off, and returns the mountpoint."""

    def replicate(source, *options, **places):
        mount = floefs.mount(source, "--no-background", *options, **places)
        mount.prefetch()
        proxy.cut()
        return mount.path

    return replicate


@pytest.fixture(scope="session")
def offline_replica(s3, tmp_path_factory):
    """What `replicate` does, as a context manager for fixtures that outlive a test."""

    @contextlib.contextmanager
    def offline_replica(source):
        with Proxy(s3.port) as proxy:
            environment = client_environment(proxy.endpoint())
            floefs = Floefs(binary_under_test(), tmp_path_factory.mktemp("replica"), environment)
            with contextlib.closing(floefs):
                mount = floefs.mount(source)
                mount.prefetch()
                proxy.cut()
                yield mount.path

    return offline_replica
