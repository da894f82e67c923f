"""The mount is a read-only Hadoop-catalog table that holds committed files only."""

import errno
import os
import subprocess

import pytest

from harness import served, tables


def test_hint_names_the_only_listed_version(floefs, events):
    folder = floefs.mount(events.uri, "--no-background").path / "metadata"
    assert (folder / "version-hint.text").read_bytes() == b"1"
    assert [path.name for path in folder.glob("*.metadata.json")] == ["v1.metadata.json"]
    assert served.metadata(folder.parent)["current-snapshot-id"] == events.snapshot_id


def test_data_files_keep_their_names_sizes_and_bytes(floefs, events):
    mount = floefs.mount(events.uri, "--no-background")
    expected = {mount.path / events.relative(uri): events.read(uri) for uri in events.data_files()}

    listed = [path for path in (mount.path / "data").rglob("*") if path.is_file()]
    assert {path: path.stat().st_size for path in listed} == {
        path: len(content) for path, content in expected.items()
    }
    assert {path: path.read_bytes() for path in listed} == expected


def test_uncommitted_file_is_not_in_the_tree(floefs, s3, warehouse):
    primary = warehouse.write("db/events", tables.events(0))
    (committed,) = primary.data_files()
    s3.put(f"{primary.uri}/data/orphan.parquet", s3.get(committed))

    mount = floefs.mount(primary.uri)
    assert list((mount.path / "data").iterdir()) == [mount.path / primary.relative(committed)]
    assert not (mount.path / "data/orphan.parquet").exists()


def errno_of(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def test_writes_get_erofs(floefs, events):
    root = floefs.mount(events.uri, "--no-background").path
    file = root / "metadata/v1.metadata.json"
    writes = {
        "create": lambda: (root / "new").touch(),
        "open": lambda: file.open("r+b").close(),
        "truncate": lambda: os.truncate(file, 0),
        "unlink": file.unlink,
        "rename": lambda: file.rename(root / "renamed"),
        "mkdir": (root / "folder").mkdir,
        "rmdir": (root / "metadata").rmdir,
        "symlink": lambda: (root / "link").symlink_to(file),
        "chmod": lambda: file.chmod(0o777),
        "utime": lambda: os.utime(file),
    }
    assert {name: errno_of(write) for name, write in writes.items()} == dict.fromkeys(
        writes, "EROFS"
    )


def test_unknown_name_is_enoent(floefs, events):
    mount = floefs.mount(events.uri, "--no-background")
    with pytest.raises(FileNotFoundError):
        (mount.path / "metadata/v2.metadata.json").stat()


def test_asking_for_a_birth_time_is_answered(floefs, events):
    hint = floefs.mount(events.uri, "--no-background").path / "metadata/version-hint.text"
    assert subprocess.check_output(["stat", "--format", "%W %s", hint], text=True) == "0 1\n"
