"""WebHDFS on Hadoop's mini cluster: the contract, and faults between floefs and the cluster."""

import contextlib
import json
import uuid
from urllib.parse import urlsplit

import pytest
import requests
from contract import BRIEF_S, LARGE, SMALL, Contract, Place, every_failure, failure

from harness import tables
from harness.cloud import options
from harness.downloads import INSTALL_TIMEOUT_S
from harness.engines import read_rows
from harness.hdfs import PAGE_ENTRIES, SERVICE
from harness.loopback import HOST, refusing_port
from harness.proxy import Fault, Proxy
from harness.store_tool import PART_BYTES, StoreError
from harness.tls import Authority

pytestmark = pytest.mark.timeout(INSTALL_TIMEOUT_S)
USER = "ana"
TOKEN = "a-delegation-token"
TWO_PARTS = LARGE[: PART_BYTES + 1000]


class Home(Place):
    page_entries = PAGE_ENTRIES

    def __init__(self, cluster):
        self.cluster = cluster
        self.path = f"/{uuid.uuid4().hex}"
        cluster.make_home(self.path, USER)
        self.folder = f"hdfs://{SERVICE}{self.path}"
        self.settings = {"hdfs.http-address": cluster.address, "hdfs.user": USER}

    def write(self, name, body):
        self.cluster.write(f"{self.path}/{name}", body, user=USER)

    def read(self, name):
        return self.cluster.read(f"{self.path}/{name}")

    def leftovers(self, name):
        return [path for path in self.cluster.files(self.path) if "/.floefs-" in path]


@pytest.fixture
def place(hdfs):
    return Home(hdfs)


class TestHdfs(Contract):
    pass


def op(*names):
    return lambda request: request.query.get("op") in names


@pytest.fixture
def datanode(hdfs):
    url = f"{hdfs.address}/webhdfs/v1/none?op=CREATE"
    location = requests.put(url, allow_redirects=False, timeout=60).headers["Location"]
    with Proxy(urlsplit(location).port) as proxy:
        yield proxy


def redirects_to(endpoint):
    return Fault(
        op("OPEN", "CREATE", "APPEND", "GETFILECHECKSUM"),
        headers={"Location": lambda url: url and endpoint + url[url.index("/webhdfs/") :]},
    )


@pytest.fixture
def namenode(hdfs, datanode):
    """Sends clients on to `datanode`."""
    with Proxy(hdfs.port) as proxy:
        proxy.add(redirects_to(datanode.endpoint()))
        yield proxy


@pytest.fixture
def store(connect, place, namenode):
    return connect(place.settings | {"hdfs.http-address": namenode.endpoint()})


def test_webhdfs_uris_name_their_namenode(connect, hdfs, place):
    store = connect({}, env={"HADOOP_USER_NAME": USER})
    store.put(f"webhdfs://{HOST}:{hdfs.port}{place.path}/f", SMALL)
    assert place.read("f") == SMALL


def test_another_user_is_refused(connect, place):
    place.write("f", b"old")
    for error in every_failure(connect(place.settings | {"hdfs.user": "bo"}), place.folder):
        assert error.code == "EACCES"
        assert "hdfs.user" in error.message


def test_a_standby_namenode_is_named_or_passed_over(connect, hdfs, place):
    alone = connect(place.settings | {"hdfs.http-address": hdfs.standby_address})
    for error in every_failure(alone, place.folder):
        assert "standby" in error.message
        assert "hdfs.http-address" in error.message
    with refusing_port() as port:
        addresses = f"{hdfs.standby_address}, {HOST}:{port},{hdfs.address}/"
        writer, reader = (connect(place.settings | {"hdfs.http-address": addresses}) for _ in "wr")
        writer.put(place.uri("f"), SMALL)
        assert reader.get(place.uri("f")) == SMALL


@pytest.mark.parametrize(
    ("settings", "uri", "advice"),
    [
        ({}, "hdfs://lake/f", "--set hdfs.http-address="),
        ({"hdfs.http-address": f"http://a:secret@{HOST}"}, "hdfs://lake/f", "must look like"),
        ({}, f"webhdfs://ana:secret@{HOST}/f", "hdfs.user"),
        ({}, f"webhdfs://{HOST}/a/../f", '".."'),
    ],
)
def test_bad_addresses_are_explained(connect, settings, uri, advice):
    message = failure(connect(settings).get, uri).message
    assert advice in message
    assert "secret" not in message


def test_a_server_that_is_no_namenode_has_no_missing_files(connect, place, store, namenode):
    namenode.fail(404, "NotFound")
    assert failure(store.get, place.uri("f")).code == "EPROTO"
    assert failure(store.walk, place.folder).code == "EPROTO"


def test_the_token_goes_to_the_listed_namenodes_alone(connect, hdfs, place, namenode, datanode):
    # A cluster without Kerberos ignores tokens, and leaves them out of its redirects.
    hdfs.call("PUT", place.path, "SETPERMISSION", permission="755")
    place.write("f", SMALL)
    store = connect({"hdfs.http-address": namenode.endpoint(), "hdfs.delegation-token": TOKEN})
    assert store.get(f"webhdfs://{HOST}:{namenode.port}{place.path}/f") == SMALL
    assert {request.query.get("delegation") for request in namenode.requests()} == {TOKEN}
    assert failure(store.get, f"webhdfs://{HOST}:{datanode.port}{place.path}/f").code == "EPERM"
    assert {request.query.get("delegation") for request in datanode.requests()} == {None}


def test_no_message_quotes_the_token(connect, place, namenode):
    refusal = {"RemoteException": {"exception": "InvalidToken", "message": f"{TOKEN} is old"}}
    namenode.add(Fault(status=403, body=lambda _: json.dumps(refusal).encode()))
    store = connect({"hdfs.http-address": namenode.endpoint(), "hdfs.delegation-token": TOKEN})
    error = failure(store.get, place.uri("f"))
    assert error.code == "EACCES"
    assert TOKEN not in error.message


def test_a_redirect_to_a_login_page_is_not_followed(connect, hdfs, place, datanode):
    place.write("f", SMALL)
    with Proxy(hdfs.port) as namenode:
        namenode.add(Fault(headers={"Location": f"{datanode.endpoint()}/login?to=/webhdfs/v1/f"}))
        store = connect(place.settings | {"hdfs.http-address": namenode.endpoint()})
        assert failure(store.get, place.uri("f")).code == "EPROTO"
        assert failure(store.put, place.uri("g"), SMALL).code == "EPROTO"
    assert not datanode.requests()


def test_swebhdfs_keeps_to_tls(connect, hdfs, place, datanode, tmp_path):
    place.write("f", SMALL)
    authority = Authority(tmp_path)
    context = authority.server_context("localhost")
    store = connect({"hdfs.user": USER, "ssl.cabundle": str(authority.bundle)})
    with Proxy(hdfs.port, context) as namenode, Proxy(datanode.port, context) as secure:
        uri = f"swebhdfs://localhost:{namenode.port}{place.path}/f"
        assert "ssl.cabundle" in failure(connect({}).get, uri).message
        assert "from HTTPS to HTTP" in failure(store.get, uri).message
        namenode.add(redirects_to(secure.endpoint("localhost")))
        assert store.get(uri) == SMALL


def test_a_relative_bundle_still_serves_the_daemon(floefs, hdfs, local_warehouse, place, datanode):
    primary = local_warehouse.write("db/t", tables.events(0))
    floefs.succeed("push", local_warehouse.uri, place.folder, *options(place.settings))
    authority = Authority(floefs.folder)
    context = authority.server_context("localhost")
    with Proxy(hdfs.port, context) as namenode, Proxy(datanode.port, context) as secure:
        namenode.add(redirects_to(secure.endpoint("localhost")))
        settings = {"hdfs.user": USER, "ssl.cabundle": authority.bundle.name}
        source = f"swebhdfs://localhost:{namenode.port}{place.path}"
        arguments = source, *options(settings), "--no-background"
        cold = floefs.mount(*arguments)
        assert (cold.path / "db/t/metadata/version-hint.text").read_text()
        floefs.succeed("unmount", cold.path)
        floefs.wait_for_exit()
        # A warm mount first reads the bundle after it has detached.
        mount = floefs.mount(*arguments)
        assert read_rows(mount.path / "db/t") == primary.rows()


def test_a_broken_read_asks_the_namenode_for_the_rest(store, place, namenode, datanode):
    place.write("f", SMALL)
    datanode.fail(503, "Busy", times=2)
    datanode.truncate(times=2)
    assert store.read(place.uri("f"), 0, len(SMALL)) == (SMALL, len(SMALL))
    offsets = [int(request.query["offset"]) for request in namenode.requests(op("OPEN"))]
    assert offsets == [0, 0, 0, 150_000, 225_000]


def test_a_file_that_is_replaced_during_a_read_is_never_cut(store, place, datanode):
    place.write("hint", b"9")
    datanode.add(Fault(times=1, upload=lambda _: place.write("hint", b"10")))
    assert failure(store.get, place.uri("hint")).code == "ESTALE"
    assert store.get(place.uri("hint")) == b"10"


def test_a_file_that_is_replaced_as_a_read_starts_is_noticed(connect, hdfs, place):
    def replace(location):
        place.write("f", b"new")
        return location

    place.write("f", b"old")
    with Proxy(hdfs.port) as namenode:
        namenode.add(Fault(op("OPEN"), times=1, headers={"Location": replace}))
        store = connect(place.settings | {"hdfs.http-address": namenode.endpoint()})
        assert failure(store.get, place.uri("f")).code == "ESTALE"
        assert store.get(place.uri("f")) == b"new"


def test_a_dead_datanode_is_named(connect, place, namenode, datanode):
    place.write("f", SMALL)
    datanode.cut()
    store = connect(place.settings | {"hdfs.http-address": namenode.endpoint()}, timeout_s=BRIEF_S)
    for error in (failure(store.get, place.uri("f")), failure(store.put, place.uri("g"), SMALL)):
        assert error.code == "EHOSTDOWN"
        assert f"datanode {HOST}:{datanode.port}" in error.message


def test_hdfss_checksum_confirms_an_upload_without_reading_it(store, place, datanode):
    store.put(place.uri("small"), b"123456789")
    store.upload(place.uri("large"), LARGE)
    assert len(datanode.requests(op("GETFILECHECKSUM"))) == 3
    assert not datanode.requests(op("OPEN"))


def test_a_checksum_that_cannot_be_foretold_is_made_up_for_by_reading(store, place, datanode):
    datanode.add(Fault(op("GETFILECHECKSUM"), body=lambda _: b'{"FileChecksum": {}}'))
    datanode.corrupt(op("CREATE"), times=1)
    store.put(place.uri("f"), SMALL)
    assert place.read("f") == SMALL
    assert len(datanode.requests(op("OPEN"))) == 2


def test_damaged_bytes_are_never_published(store, place, datanode):
    datanode.corrupt(op("APPEND"))
    assert failure(store.upload, place.uri("f"), TWO_PARTS).code == "EIO"
    datanode.corrupt(op("CREATE"))
    assert failure(store.put, place.uri("f"), SMALL).code == "EIO"
    assert (place.read("f"), place.leftovers("f")) == (None, [])


def test_an_upload_survives_refusals_and_lost_answers(store, place, namenode, datanode):
    faults = [
        datanode.lose_answer(op("CREATE")),
        datanode.fail(503, "Busy", op("APPEND"), times=1),
        datanode.lose_answer(op("APPEND")),
        namenode.lose_answer(op("RENAME")),
    ]
    store.upload(place.uri("f"), TWO_PARTS)
    assert [fault.hits for fault in faults] == [1] * 4
    assert (place.read("f"), place.leftovers("f")) == (TWO_PARTS, [])


def test_a_cleared_draft_is_not_taken_for_the_file_in_its_place(store, place):
    uri = place.uri("f")
    place.write("f", SMALL[::-1])
    store.parts(uri, store.begin(uri, SMALL))
    store.clear(uri, len(SMALL))
    assert failure(store.finish, uri).code == "ECONNABORTED"


def test_a_file_in_place_of_a_folder_is_no_existing_object(store, place):
    place.write("d", b"1")
    assert failure(store.put, place.uri("d/f"), b"1", create=True).code in ("ENOTDIR", "EACCES")


def test_removal_prunes_empty_folders_below_the_walk(store, place):
    place.write("t/data/a/b/f", b"1")
    place.write("t/data/g", b"")
    store.walk(place.uri("t"))
    store.remove(place.uri("t/data/a/b/f"))
    with contextlib.suppress(StoreError):
        store.remove(place.uri("t/data/g/below-a-file"))
    assert list(store.list(place.uri("t/data"))) == ["g"]
    store.remove(place.uri("t/data/g"))
    assert (store.list(place.folder), store.list(place.uri("t"))) == ({"t": None}, {})


def test_a_table_is_pushed_to_hdfs_and_mounted_from_it(floefs, local_warehouse, place):
    primary = local_warehouse.write("db/t", tables.events(0), partition_by="kind")
    settings = options(place.settings)

    def push():
        result = floefs.succeed("push", local_warehouse.uri, place.folder, "--json", *settings)
        return json.loads(result.stdout)["targets"][0]["files_copied"]

    push()
    primary.iceberg.append(tables.events(100))
    assert (push() > 0, push()) == (True, 0)
    assert place.read("db/t/metadata/version-hint.text").strip() == b"2"
    assert json.loads(place.read("db/t/metadata/v2.metadata.json"))["location"] == place.uri("db/t")
    assert not place.leftovers("")

    # The second spelling finds the table away from the location that it records.
    webhdfs = f"webhdfs://{HOST}:{place.cluster.port}{place.path}"
    for name, source in [("hdfs", place.folder), ("webhdfs", webhdfs)]:
        mount = floefs.mount(source, *settings, at=name, cache=f"{name}-cache")
        assert read_rows(mount.path / "db/t") == primary.rows()
