"""What every store promises, in src/store/store.h and sink.h.

A store joins with a Place, and a subclass of Contract whose `place` fixture gives a new one.
Stores with buckets and keys subclass RemoteContract.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.store_tool import PART_BYTES, StoreError

SMALL = random.Random(1).randbytes(300_000)
LARGE = random.Random(2).randbytes(2 * PART_BYTES + 12_345)
# A timeout to wait out, within which a starved server still answers.
BRIEF_S = 4
ODD_NAMES = [
    "a b",
    "100%",
    "a%20b",
    "a%2Fb",
    "a+b",
    "é雪🧊",
    "day=2024-01-01/q?x=1&y#z",
    "it's (a) [b] {c}, ~;@!$*",
    '<a>&amp;"',
]


class Place:
    """An empty folder in a store, and a way into it that does not go through floefs."""

    folder: str  # its URI
    settings: dict
    env = None  # more variables for floefs
    copies = False  # whether the store copies within itself
    page_entries = 1000  # the most that one page of a listing holds
    odd_names = ODD_NAMES

    # For RemoteContract:
    missing_bucket: str  # the URI of a folder in one
    wrong_settings: dict  # with keys that the server refuses
    secrets = ()  # what no message may hold

    def uri(self, name):
        return f"{self.folder}/{name}"

    def write(self, name, body):
        raise NotImplementedError

    def read(self, name):
        """None if there is no such object."""
        raise NotImplementedError

    def leftovers(self, name):
        """What unfinished uploads of `name` hold on to, if a client can free it."""
        raise NotImplementedError


def failure(call, *arguments, **options):
    with pytest.raises(StoreError) as caught:
        call(*arguments, **options)
    return caught.value


class Contract:
    @pytest.fixture
    def store(self, connect, place):
        return connect(place.settings, env=place.env)

    def test_ranges_give_their_bytes_and_the_whole_size(self, store, place):
        place.write("f", SMALL)
        size = len(SMALL)
        for offset, length in [(0, 1), (0, size), (7, 70_000), (size - 1, 1), (size - 5, 99)]:
            for claimed in (0, size, size - 1, size + 1):
                got = store.read(place.uri("f"), offset, length, claimed)
                assert got == (SMALL[offset : offset + length], size)
        assert store.get(place.uri("f")) == SMALL

    def test_a_range_past_the_end_gives_no_bytes(self, store, place):
        place.write("f", b"12345")
        for offset in (5, 6):
            try:
                outcome = store.read(place.uri("f"), offset, 10)
            except StoreError as error:
                outcome = error.code
            assert outcome in ("ERANGE", (b"", 5))

    def test_an_empty_object_is_an_object(self, store, place):
        store.put(place.uri("empty"), b"")
        assert place.read("empty") == store.get(place.uri("empty")) == b""
        assert store.walk(place.folder) == {"empty": 0}

    def test_a_missing_object_is_enoent(self, store, place):
        place.write("there", b"1")
        assert failure(store.get, place.uri("absent")).code == "ENOENT"
        assert failure(store.get, place.uri("absent/too")).code == "ENOENT"

    def test_a_put_replaces_the_object_and_its_tags(self, store, place):
        uri = place.uri("a/b/f")
        store.put(uri, SMALL)
        assert place.read("a/b/f") == SMALL
        read_tag, listed_tag = store.tag(uri), store.list(place.uri("a/b"))["f"]
        time.sleep(0.02)  # A tag may be a time.
        store.put(uri, SMALL[::-1])
        assert place.read("a/b/f") == SMALL[::-1]
        assert store.tag(uri) != read_tag
        assert store.list(place.uri("a/b"))["f"] != listed_tag
        assert not place.leftovers("a/b/f")

    def test_odd_names_stay_as_they_are(self, store, place):
        for name in place.odd_names:
            store.put(place.uri(name), name.encode())
        for name in place.odd_names:
            assert place.read(name) == store.get(place.uri(name)) == name.encode()
        assert store.walk(place.folder) == {name: len(name.encode()) for name in place.odd_names}
        assert set(store.list(place.folder)) == {name.split("/")[0] for name in place.odd_names}
        for name in place.odd_names:
            store.remove(place.uri(name))
        assert store.walk(place.folder) == {}

    def test_a_folder_may_have_an_odd_name(self, store, place):
        place.write("a b+%41é/f", b"1")
        assert store.walk(place.uri("a b+%41é")) == {"f": 1}
        assert list(store.list(place.uri("a b+%41é"))) == ["f"]

    def test_a_listing_has_one_level_and_a_walk_all(self, store, place):
        for name in ("t/f", "t/sub/g", "t/sub/deep/h", "t_old/x"):
            place.write(name, name.encode())
        listing = store.list(place.uri("t"))
        assert {name: tag is None for name, tag in listing.items()} == {"f": False, "sub": True}
        assert store.walk(place.uri("t")) == {"f": 3, "sub/g": 7, "sub/deep/h": 12}

    def test_listings_and_walks_tell_the_time(self, store, place):
        place.write("f", b"1")
        for command in ("list", "walk"):
            [(_, _, modified_ms)] = store.ask(command, place.folder)["entries"]
            assert modified_ms / 1000 == pytest.approx(time.time(), abs=60)

    def test_a_write_tells_the_tag_that_a_walk_shows_until_the_next(self, store, place):
        def tags():
            shown = store.ask("walk", place.folder)["tags"]
            return {name: tag.strip('"') for name, tag in shown.items()}

        written = {"put": store.ask("put", place.uri("put"), b"1")}
        written["created"] = store.ask("put", place.uri("created"), b"1", create=True)
        store.parts(place.uri("parts"), store.begin(place.uri("parts"), LARGE))
        written["parts"] = store.ask("finish", place.uri("parts"))
        told = {name: answer["tag"].strip('"') for name, answer in written.items()}
        assert tags() == told
        place.write("put", b"2")
        assert tags()["put"] != told["put"]

    def test_a_missing_folder_is_empty(self, store, place):
        assert store.walk(place.uri("absent")) == {}
        try:
            outcome = store.list(place.uri("absent"))
        except StoreError as error:
            outcome = error.code
        assert outcome in ({}, "ENOENT")

    def test_listings_and_walks_go_through_every_page(self, store, place):
        names = [f"{number} +%" for number in range(place.page_entries + 7)]
        store.fill(place.folder, names, b"12")
        assert store.walk(place.folder) == dict.fromkeys(names, 2)
        assert set(store.list(place.folder)) == set(names)

    def test_create_never_replaces(self, store, place):
        store.put(place.uri("m/v1"), b"first", create=True)
        assert failure(store.put, place.uri("m/v1"), SMALL, create=True).code == "EEXIST"
        assert place.read("m/v1") == b"first"
        assert not place.leftovers("m/v1")

    def test_of_racing_creators_one_wins(self, connect, place):
        stores = [connect(place.settings, env=place.env) for _ in range(4)]

        def create(name, number):
            try:
                stores[number].put(place.uri(name), bytes([number]) * 1000, create=True)
            except StoreError as error:
                return error.code
            return "won"

        with ThreadPoolExecutor(len(stores)) as pool:
            for name in ("a/v1", "a/v2", "b/v1"):
                outcomes = list(pool.map(create, [name] * 4, range(4)))
                assert sorted(outcomes) == ["EEXIST"] * 3 + ["won"]
                assert place.read(name) == bytes([outcomes.index("won")]) * 1000

    def test_an_upload_appears_whole_when_it_is_finished(self, store, place):
        uri = place.uri("d/a b+%é")
        store.parts(uri, store.begin(uri, LARGE))
        assert place.read("d/a b+%é") is None
        assert store.walk(place.folder) == {}
        store.finish(uri)
        assert place.read("d/a b+%é") == store.get(uri) == LARGE
        assert store.walk(place.folder) == {"d/a b+%é": len(LARGE)}
        assert not place.leftovers("d/a b+%é")

    def test_an_upload_replaces_only_when_it_is_finished(self, store, place):
        uri, body = place.uri("f"), LARGE[:PART_BYTES]
        place.write("f", b"old")
        store.parts(uri, store.begin(uri, body))
        assert place.read("f") == b"old"
        store.finish(uri)
        assert place.read("f") == body

    def test_a_size_that_no_store_takes_is_refused(self, store, place):
        assert failure(store.ask, "begin", place.uri("f"), size=1 << 62).code == "EFBIG"
        assert not place.leftovers("f")

    def test_an_aborted_upload_leaves_nothing(self, store, place):
        uri = place.uri("f")
        store.parts(uri, store.begin(uri, LARGE)[:1])
        store.abort(uri)
        assert place.read("f") is None
        assert not place.leftovers("f")

    def test_an_upload_that_lacks_a_part_is_never_finished(self, store, place):
        uri = place.uri("f")
        store.parts(uri, store.begin(uri, LARGE)[:1])
        failure(store.finish, uri)
        assert place.read("f") is None
        assert not place.leftovers("f")

    def test_clear_discards_what_a_killed_upload_left_and_no_more(self, connect, store, place):
        uri, neighbour = place.uri("a b+é"), place.uri("a b+é2")
        place.write("a b+é", b"old")
        victim = connect(place.settings, env=place.env)
        victim.parts(uri, victim.begin(uri, LARGE)[:1])
        victim.kill()
        store.parts(neighbour, store.begin(neighbour, LARGE[: PART_BYTES + 1]))
        store.clear(uri, len(LARGE))
        store.clear(place.uri("never/begun"), len(LARGE))
        store.finish(neighbour)
        assert not place.leftovers("a b+é")
        assert place.read("a b+é") == b"old"
        assert store.walk(place.folder) == {"a b+é": 3, "a b+é2": PART_BYTES + 1}

    def test_a_copy_has_the_true_size_or_changes_nothing(self, store, place):
        for body in (SMALL, SMALL[:9], b""):
            place.write("from a+%é", body)
            arguments = place.uri("to/b +%é"), place.uri("from a+%é")
            if place.copies:
                assert store.copy(*arguments) == len(body)
            else:
                assert failure(store.copy, *arguments).code == "EXDEV"
            assert place.read("to/b +%é") == (body if place.copies else None)

    def test_a_copy_of_nothing_makes_nothing(self, store, place):
        assert failure(store.copy, place.uri("to"), place.uri("absent")).code in ("EXDEV", "ENOENT")
        assert place.read("to") is None

    def test_removal_may_be_repeated_and_spares_the_rest(self, store, place):
        place.write("d/f", b"1")
        place.write("d/f2", b"2")
        for name in ("d/f", "d/f", "absent/f"):
            store.remove(place.uri(name))
        assert place.read("d/f") is None
        assert store.walk(place.folder) == {"d/f2": 1}

    def test_nothing_is_written_once_cancelled(self, store, place):
        store.ask("cancel", place.folder)
        assert failure(store.put, place.uri("f"), b"1").code == "ECANCELED"
        assert failure(store.walk, place.folder).code == "ECANCELED"
        assert place.read("f") is None


def every_failure(store, folder):
    uri = f"{folder}/f"
    return [
        failure(store.get, uri),
        failure(store.list, folder),
        failure(store.walk, folder),
        failure(store.put, uri, SMALL),
        failure(store.put, uri, b"1", create=True),
        failure(store.upload, uri, LARGE),
    ]


class RemoteContract(Contract):
    def test_a_missing_bucket_is_no_missing_object(self, store, place):
        for error in every_failure(store, place.missing_bucket):
            assert error.code == "ENXIO", error

    def test_wrong_keys_are_refused_and_never_shown(self, connect, place):
        place.write("f", b"old")
        for error in every_failure(connect(place.wrong_settings, env=place.env), place.folder):
            assert error.code == "EACCES", error
            assert not any(secret in error.message for secret in place.secrets)
        assert place.read("f") == b"old"
