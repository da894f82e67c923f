"""Listings that are paged oddly, cut short or forbidden, and an --include that matches nothing."""

from urllib.parse import unquote

import pytest

from harness import nessie
from harness.downloads import INSTALL_TIMEOUT_S
from harness.driver import error_line
from harness.scripted import (
    Reply,
    Scripted,
    ScriptedGlue,
    ScriptedRest,
    is_load,
    is_table_listing,
    is_top_listing,
    refusal,
)
from harness.watch import (
    OFTEN,
    snapshots,
    wait_for_calls,
    wait_for_error,
    wait_for_recovery,
    wait_for_snapshots,
)

QUICK = ("--no-background", *OFTEN)


class Rest(ScriptedRest):
    denial = refusal(403, "ForbiddenException")
    no_tables = Reply(body={"identifiers": []})
    lists_tables = staticmethod(is_table_listing)
    loads = staticmethod(is_load)

    def lists(self, call):
        return call.path.endswith(("/namespaces", "/tables"))


class Glue(ScriptedGlue):
    source = "glue://"
    denial = Reply(400, {"__type": "AccessDeniedException"})
    no_tables = Reply(body={"TableList": []})

    def lists_tables(self, call):
        return call.headers["x-amz-target"] == "AWSGlue.GetTables"

    def loads(self, call):
        return call.headers["x-amz-target"] == "AWSGlue.GetTable"

    def lists(self, call):
        return not self.loads(call)


class Nessie(Scripted):
    """Unless it has a `head`, every poll finds a new commit, and reads the tables again."""

    head = None
    denial = Reply(403, {"errorCode": "FORBIDDEN"})

    def __init__(self):
        super().__init__()
        self.source = nessie.source(self.server_port)
        self.tables = {}

    def lists(self, call):
        return call.path.endswith("/entries")

    lists_tables = lists

    def loads(self, call):
        return "/contents/" in call.path

    def no_tables(self, call):
        return self._page(call, [])

    def answer(self, call):
        contents = {
            key: {"type": "ICEBERG_TABLE", "metadataLocation": uri}
            for key, uri in list(self.tables.items())
        }
        if self.lists(call):
            entries = [
                {"type": "ICEBERG_TABLE", "name": {"elements": key}, "content": content}
                for key, content in contents.items()
            ]
            return self._page(call, entries)
        if self.loads(call):
            elements = unquote(call.path.rpartition("/")[2]).split(".")
            content = contents.get(tuple(name.replace("\x1d", ".") for name in elements))
            return Reply(body={"content": content}) if content else Reply(404)
        head = self.head or f"{len(self.calls()):064x}"
        return Reply(body={"reference": {"name": "main", "hash": head}})

    def _page(self, call, entries):
        commit = call.path.partition("@")[2].partition("/")[0]
        return Reply(body={"entries": entries, "effectiveReference": {"hash": commit}})


@pytest.fixture(params=[Rest, Glue, Nessie])
def catalog(request, floefs, events):
    with request.param() as server:
        floefs.env["AWS_ENDPOINT_URL_GLUE"] = server.url
        for identifier in [("db", "events"), ("db", "a.b"), ("sales", "orders")]:
            server.tables[identifier] = events.iceberg.metadata_location
        yield server


def only(*kinds):
    return pytest.mark.parametrize("catalog", kinds, indirect=True)


def prefetch(floefs, source, *options):
    return floefs.run("prefetch", source, "--cache", floefs.cache, *options)


def prefetched(floefs, source, *options):
    result = prefetch(floefs, source, *options)
    assert result.returncode == 0, result.stderr
    return sorted(floefs.tables(source, "--cache", floefs.cache, *options))


@only(Rest)
@pytest.mark.parametrize("key", ["nextPageToken", "next_page_token"])
def test_pages_are_followed_however_their_token_is_spelled(floefs, catalog, key):
    def respell(call):
        body = catalog.answer(call).body
        return Reply(body=body | {key: body["next-page-token"], "next-page-token": None})

    catalog.page_size = 1
    catalog.override(respell, catalog.lists)
    assert prefetched(floefs, catalog.source) == ["db/a.b", "db/events", "sales/orders"]


@only(Rest)
def test_token_that_is_no_string_does_not_end_a_listing(floefs, catalog):
    catalog.override(Reply(body={"namespaces": [["db"]], "next-page-token": 1}), is_top_listing)
    assert "next-page-token is not a string" in error_line(floefs.try_mount(catalog.source))


@pytest.mark.parametrize("listing", ["cut", "forbidden"])
def test_exact_include_is_followed_by_name_until_it_is_gone(floefs, catalog, events, listing):
    if listing == "cut":
        catalog.override(catalog.no_tables, catalog.lists_tables)
    else:
        catalog.override(catalog.denial, catalog.lists)
    options = ("--include", "db.events", "--include", "db.a.b", "--include", "sales/orders")
    expected = dict.fromkeys(["db/a.b", "db/events", "sales/orders"], events.snapshot_id)
    assert prefetched(floefs, catalog.source, *options) == list(expected)

    # What a remount remembers is no more dropped than what it has loaded.
    is_denied = True
    catalog.override(
        catalog.denial,
        lambda call: is_denied and catalog.loads(call) and "orders" in f"{call.path} {call.body}",
    )
    mount = floefs.mount(catalog.source, *options, *QUICK)
    is_withheld = isinstance(catalog, Nessie) and listing == "cut"
    wait_for_error(mount, "sales/orders", "check the permission" if is_withheld else "denies")
    wait_for_calls(catalog, catalog.loads, 6)
    assert snapshots(mount) == expected
    is_denied = False
    wait_for_recovery(mount, "sales/orders")

    del catalog.tables["db", "events"], expected["db/events"]
    wait_for_snapshots(mount, expected)


@pytest.mark.parametrize("page", [b"<html>", {"message": "no Route matched"}], ids=["html", "json"])
def test_404_of_a_proxy_drops_no_table(floefs, catalog, events, page):
    catalog.override(catalog.no_tables, catalog.lists_tables)
    options = ("--include", "db/events")
    assert prefetched(floefs, catalog.source, *options) == ["db/events"]

    catalog.head = "a" * 64
    is_lost = True
    catalog.override(Reply(404, page), lambda call: is_lost and catalog.loads(call))
    mount = floefs.mount(catalog.source, *options, *QUICK)
    wait_for_error(mount, "db/events", "permission" if isinstance(catalog, Nessie) else "HTTP 404")
    assert snapshots(mount) == {"db/events": events.snapshot_id}
    is_lost = False
    wait_for_recovery(mount, "db/events")


@pytest.mark.parametrize("glob", ["sales.*", "sales"])
def test_forbidden_listing_that_the_selection_needs_is_an_error(floefs, catalog, glob):
    catalog.override(catalog.denial, catalog.lists)
    if isinstance(catalog, Nessie):
        namespace = Reply(body={"content": {"type": "NAMESPACE"}})
        catalog.override(namespace, lambda call: call.path.endswith("/contents/sales"))
    result = prefetch(floefs, catalog.source, "--include", "db.events", "--include", glob)
    assert result.returncode == 1
    assert "denies access" in result.stderr


@only(Rest, Glue)
def test_login_that_may_do_nothing_is_told_so(floefs, catalog):
    catalog.override(catalog.denial, lambda call: catalog.lists(call) or catalog.loads(call))
    assert "denies access" in error_line(floefs.try_mount(catalog.source, "--include", "db.events"))


@only(Glue)
def test_table_that_leaves_a_glue_listing_is_asked_for(floefs, catalog, events):
    expected = {"/".join(identifier): events.snapshot_id for identifier in catalog.tables}
    mount = floefs.mount(catalog.source, *QUICK)
    wait_for_snapshots(mount, expected)
    assert not catalog.calls(catalog.loads)
    catalog.override(catalog.no_tables, catalog.lists_tables)
    wait_for_calls(catalog, catalog.loads, 9)
    assert snapshots(mount) == expected

    # Keys without the right to GetTable still follow drops.
    catalog.heal()
    catalog.override(catalog.denial, catalog.loads)
    del catalog.tables["db", "events"], expected["db/events"]
    wait_for_snapshots(mount, expected)


@pytest.mark.timeout(INSTALL_TIMEOUT_S)
def test_real_nessie_gives_a_table_by_name(floefs, events):
    server = nessie.shared()
    branch = server.new_ref()
    commit = branch.commit({("d.b", "a b"): nessie.content(events)})

    def forward(call):
        return Reply(body=server.call("GET", call.target.removeprefix(f"{nessie.API}/")))

    with Nessie() as gate:
        gate.override(gate.denial, gate.lists)
        gate.override(forward)
        options = ("--ref", branch.name, "--include", "d.b/a b")
        assert prefetched(floefs, gate.source, *options) == ["d.b/a b"]
        assert [commit in call.path for call in gate.calls(gate.loads)] == [True]


def test_mistyped_includes_are_each_named_with_the_nearest_table(floefs, catalog):
    typos = ("--include", "db.evnets", "--include", "sale/ord*")
    result = floefs.run("plan", catalog.source, floefs.folder / "dr", "--include", "db.a.b", *typos)
    assert result.returncode == 1
    assert "db.evnets matches no table (the nearest is db.events)" in result.stderr
    assert "sale/ord* matches no table (the nearest is sales/orders)" in result.stderr
    assert "--include db.a.b" not in result.stderr


@pytest.mark.parametrize("glob", ["sales.orders", "sales.*", "sal*"])
def test_include_of_what_is_excluded_is_no_mistake(floefs, catalog, glob):
    options = ("--include", "db.events", "--include", glob, "--exclude", "sales")
    assert prefetched(floefs, catalog.source, *options) == ["db/events"]


@only(Rest)
def test_other_namespaces_are_searched_for_a_near_name_only_once(floefs, catalog):
    floefs.mount(catalog.source, "--include", "db.*", "--include", "sale.*", *QUICK)
    wait_for_calls(catalog, is_top_listing, 4)
    assert [call.path for call in catalog.calls(lambda call: "/sales" in call.path)] == [
        "/v1/namespaces/sales/tables"
    ]
