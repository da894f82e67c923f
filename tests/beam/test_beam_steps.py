"""`floefs plan` and `floefs apply`, without Beam."""

import json
import shutil
import signal
import subprocess
import uuid

import pytest

from harness import tables
from harness.aws_keys import drop_keys, signed_with
from harness.engines import read_rows
from harness.s3 import BUCKET
from harness.scripted import ScriptedRest, is_load
from harness.steps import apply, as_text, contents, lines_of, of_kind, plan, refusal, try_apply
from harness.traffic import is_data_fetch


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


@pytest.fixture
def primary(local_warehouse):
    return local_warehouse.write("db/t", tables.events(0))


def pushed(floefs, source, copy, *options):
    """What a single push writes for the place of `copy`."""
    other = floefs.folder / uuid.uuid4().hex
    floefs.succeed("push", source, other, "--root", f"file://{copy}", *options)
    return contents(other)


def ask(child, step):
    child.stdin.write(as_text([step]))
    child.stdin.flush()
    return json.loads(child.stdout.readline())


def test_a_plan_lists_copies_then_a_publish_and_only_reads(floefs, events, proxy):
    target = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    copy, publish = steps = plan(floefs, events.uri, target)
    assert (copy["step"], copy["target"], copy["files"]) == ("copy", target, 9)
    assert (publish["step"], publish["after"]) == ("publish", [copy["id"]])
    assert publish["snapshot_id"] == str(events.snapshot_id)
    assert {request.method for request in proxy.requests()} <= {"GET", "HEAD"}
    assert not proxy.requests(is_data_fetch)
    assert plan(floefs, events.uri, target) == steps


def test_parts_keep_to_their_size_and_share_no_file(floefs, events, copy, proxy):
    (whole,) = of_kind("copy", plan(floefs, events.uri, copy))
    limit = whole["bytes"] // 4
    parts = of_kind("copy", plan(floefs, events.uri, copy, "--part-size", str(limit)))
    assert [part["files"] for part in parts] == [2, 2, 2, 2, 1]
    assert all(part["bytes"] <= limit for part in parts)
    for part in parts:
        (result,) = apply(floefs, [part], events.uri, copy)
        assert (result["files_copied"], result["bytes_copied"]) == (part["files"], part["bytes"])
    assert sorted(request.uri for request in proxy.requests(is_data_fetch)) == events.data_files()
    assert not list(copy.glob("metadata/*.*"))


def test_a_table_of_many_small_files_is_split_by_their_count(floefs, local_warehouse, copy):
    primary = local_warehouse.write("db/t", tables.events(1, count=1))
    (model,) = [path.removeprefix("file://") for path in primary.data_files()]
    primary.iceberg.add_files([shutil.copy(model, f"{model}-{i}.parquet") for i in range(1000)])
    assert [part["files"] for part in of_kind("copy", plan(floefs, primary.uri, copy))] == [1000, 1]


def test_steps_in_any_order_and_twice_give_what_a_push_gives(floefs, events, copy, rng):
    steps = plan(floefs, events.uri, copy, "--part-size", "4K") * 2
    rng.shuffle(steps)
    apply(floefs, steps, events.uri, copy)
    assert contents(copy) == pushed(floefs, events.uri, copy)
    assert plan(floefs, events.uri, copy) == []


def test_every_step_at_once_gives_what_a_push_gives(floefs, events, copy):
    steps = plan(floefs, events.uri, copy, "--part-size", "4K")
    children = [floefs.start("apply", events.uri, copy, stdin=subprocess.PIPE) for _ in steps]
    for child, step in zip(children, steps, strict=True):
        child.stdin.write(as_text([step]))
        child.stdin.flush()
    for child in children:
        _, stderr = child.communicate(timeout=60)
        assert child.returncode == 0, stderr
    assert contents(copy) == pushed(floefs, events.uri, copy)


def test_a_publish_copies_what_is_missing_or_shows_nothing(floefs, events, copy, proxy):
    publish = plan(floefs, events.uri, copy)[-1]
    proxy.fail(403, "AccessDenied", lambda request: request.uri == events.data_files()[4])
    assert events.data_files()[4] in refusal(floefs, publish, events.uri, copy)
    assert not list(copy.glob("metadata/v*"))
    proxy.heal()
    assert apply(floefs, [publish], events.uri, copy)[0]["published"]
    assert read_rows(copy) == events.rows()


def test_the_planned_version_is_published_though_the_source_has_moved_on(floefs, primary, copy):
    steps, rows = plan(floefs, primary.uri, copy), primary.rows()
    primary.iceberg.append(tables.events(100))
    apply(floefs, steps, primary.uri, copy)
    assert read_rows(copy) == rows
    assert [step.get("files") for step in plan(floefs, primary.uri, copy)] == [1, None]


def test_overlapping_plans_are_published_in_turn(floefs, primary, copy):
    earlier = plan(floefs, primary.uri, copy)
    primary.iceberg.append(tables.events(100))
    results = apply(floefs, earlier + plan(floefs, primary.uri, copy), primary.uri, copy)
    assert [result["version"] for result in of_kind("publish", results)] == [1, 2]
    assert read_rows(copy) == primary.rows()


@pytest.mark.parametrize("is_expired", [False, True])
def test_overtaken_steps_succeed_and_change_nothing(floefs, primary, copy, is_expired):
    stale = plan(floefs, primary.uri, copy)
    primary.iceberg.overwrite(tables.events(100))
    apply(floefs, plan(floefs, primary.uri, copy), primary.uri, copy)
    if is_expired:
        primary.iceberg.io.delete(stale[0]["metadata"])
    before = contents(copy)
    results = apply(floefs, stale, primary.uri, copy)
    assert [result["skipped"] for result in results] == ["a later version has been published"] * 2
    assert contents(copy) == before


def test_a_step_whose_version_is_gone_fails_while_the_target_is_behind(floefs, primary, copy):
    publish = plan(floefs, primary.uri, copy)[-1]
    primary.iceberg.append(tables.events(100))
    primary.iceberg.io.delete(publish["metadata"])
    assert publish["metadata"] in refusal(floefs, publish, primary.uri, copy)


def test_at_takes_a_target_back_but_must_be_given_to_apply_too(floefs, primary, copy):
    at, rows = ("--at", str(primary.snapshot_id)), primary.rows()
    primary.iceberg.append(tables.events(100))
    floefs.succeed("push", primary.uri, copy)
    (publish,) = plan(floefs, primary.uri, copy, *at)
    assert "give the --at of the plan" in refusal(floefs, publish, primary.uri, copy)
    apply(floefs, [publish], primary.uri, copy, *at)
    assert read_rows(copy) == rows


def test_a_lost_hint_and_files_to_prune_are_work_too(floefs, primary, copy):
    arguments = (primary.uri, copy, "--history", "current")
    floefs.succeed("push", *arguments)
    primary.iceberg.overwrite(tables.events(100))
    floefs.succeed("push", *arguments)
    (copy / "metadata/version-hint.text").write_text("1")
    apply(floefs, plan(floefs, *arguments), *arguments)
    assert read_rows(copy) == primary.rows()
    arguments += ("--prune", "--retain", "0s")
    apply(floefs, plan(floefs, *arguments), *arguments)
    assert len(list(copy.glob("data/*"))) == 1
    assert plan(floefs, *arguments) == []


def test_each_target_of_a_config_gets_its_steps(floefs, primary, local_warehouse, tmp_path):
    local_warehouse.write("db/u", tables.events(5), properties={"replication.targets": "b"})
    config = tmp_path / "floefs.conf"
    config.write_text("".join(f"[target {name}]\nurl = {tmp_path}/{name}\n" for name in "ab"))
    steps = plan(floefs, local_warehouse.uri, "--config", config)
    routes = sorted((step["target_name"], step["table"]) for step in of_kind("publish", steps))
    assert routes == [("a", "db/t"), ("b", "db/t"), ("b", "db/u")]
    apply(floefs, steps, local_warehouse.uri, "--config", config)
    assert read_rows(tmp_path / "a/db/t") == read_rows(tmp_path / "b/db/t") == primary.rows()


def test_a_damaged_table_fails_the_plan_but_the_rest_is_listed(
    floefs, primary, local_warehouse, copy
):
    damaged = local_warehouse.write("db/damaged", tables.events(0))
    damaged.iceberg.io.delete(damaged.iceberg.current_snapshot().manifest_list)
    run = floefs.run("plan", local_warehouse.uri, copy)
    assert run.returncode == 1
    assert f"cannot plan db/damaged for {copy}: " in run.stderr
    assert [step["table"] for step in lines_of(run.stdout)] == ["db/t", "db/t"]


def test_a_step_cannot_choose_another_target_table_or_metadata_file(
    floefs, primary, local_warehouse, copy, tmp_path
):
    private = local_warehouse.write("db/private", tables.events(7))
    arguments = (local_warehouse.uri, copy, "--exclude", "db.private")
    steps = plan(floefs, *arguments)
    folder = steps[0]["metadata"].rpartition("/")[0]
    theirs = private.iceberg.metadata_location.removeprefix("file://")
    changes = [
        ({"target": str(tmp_path / "elsewhere")}, "not a target of this command"),
        ({"target_name": "other"}, "not a target of this command"),
        ({"table": "../elsewhere"}, "no such table"),
        ({"table": "db/private", "metadata": theirs}, "--exclude leaves it out"),
        ({"metadata": theirs}, "no version of this table"),
        ({"metadata": f"{folder}/../../../..{theirs}"}, "no version of this table"),
        ({"metadata": "x"}, "no version of this table"),
        ({"updated_ms": 1}, "not as it was planned"),
        ({"commit": "00", "key": ["db", "t"], "heads": []}, "give the --register of the plan"),
    ]
    for change, words in changes:
        for step in steps:
            assert words in refusal(floefs, step | change, *arguments), change
    assert not contents(copy)
    assert not (tmp_path / "elsewhere").exists()


def test_a_copy_brings_only_files_that_the_version_reaches(floefs, primary, copy, tmp_path):
    stray = tmp_path / "primary/db/t/data/uncommitted.parquet"
    stray.write_text("not committed")
    step = plan(floefs, primary.uri, copy)[0] | {"first": "", "last": "~"}
    named = step | {"only": [f"file://{stray}", primary.iceberg.current_snapshot().manifest_list]}
    assert [r["files_copied"] for r in apply(floefs, [named, step], primary.uri, copy)] == [0, 1]
    assert list(contents(copy)) == [primary.relative(uri) for uri in primary.data_files()]


def test_each_bad_line_gets_its_error_and_the_good_ones_run(floefs, primary, copy):
    step, publish = plan(floefs, primary.uri, copy)
    bad = {
        "password=hush": "it is not a JSON object",
        "[]": "it is not a JSON object",
        json.dumps(step)[:-9]: "it is not a JSON object",
        "{}": 'its "step" is not "copy" or "publish"',
        json.dumps(step | {"last": 5}): 'its "last" is not a string',
        json.dumps(step | {"only": [5]}): 'its "only" is not an array of strings',
        json.dumps(step | {"snapshot_id": 5}): 'its "snapshot_id" is not a number in quotes',
        json.dumps(step | {"overrides": 5}): 'its "overrides" is not an object',
        json.dumps(step | {"format": 2}): "a later floefs planned it",
        "x" * (65 << 20): "it is over 64 MiB long",
    }
    run = try_apply(floefs, "\n".join([*bad, " \r", json.dumps(publish)]), primary.uri, copy)
    *failures, last = lines_of(run.stdout)
    assert run.returncode == 1
    for number, (failure, words) in enumerate(zip(failures, bad.values(), strict=True), 1):
        assert (failure["line"], failure["ok"]) == (number, False)
        assert words in failure["error"]
        assert f"floefs: line {number}: {failure['error']}\n" in run.stderr
    assert (last["line"], last["published"]) == (len(bad) + 2, True)
    assert "hush" not in run.stdout + run.stderr


def test_one_apply_serves_later_plans_until_it_is_stopped(floefs, primary, local_warehouse, copy):
    child = floefs.start("apply", local_warehouse.uri, copy, stdin=subprocess.PIPE)
    assert ask(child, plan(floefs, local_warehouse.uri, copy)[-1])["published"]
    young = local_warehouse.write("db/young", tables.events(9))
    assert ask(child, plan(floefs, local_warehouse.uri, copy)[-1])["published"]
    assert read_rows(copy / "db/young") == young.rows()
    child.send_signal(signal.SIGTERM)
    assert child.wait(timeout=15) == 1
    assert "interrupted" in child.stderr.read()


def test_parts_in_one_apply_share_their_list_of_missing_files(floefs, events, copy, proxy):
    parts = of_kind("copy", plan(floefs, events.uri, copy, "--part-size", "1"))
    proxy.forget()
    apply(floefs, parts, events.uri, copy)
    manifests = [request.uri for request in proxy.requests() if request.key.endswith(".avro")]
    assert len(manifests) == len(set(manifests)) == 6


def test_a_cache_is_a_source_too_with_the_primary_gone(floefs, primary, copy, tmp_path):
    floefs.succeed("prefetch", primary.uri, "--cache", floefs.cache)
    steps, rows = plan(floefs, floefs.cache, copy), primary.rows()
    primary.iceberg.append(tables.events(100))
    floefs.succeed("prefetch", primary.uri, "--cache", floefs.cache)
    shutil.rmtree(tmp_path / "primary")
    assert "no version" in refusal(floefs, steps[0] | {"stamp": "0 1"}, floefs.cache, copy)
    apply(floefs, steps, floefs.cache, copy)
    assert read_rows(copy) == rows


def test_vended_keys_serve_apply_and_stay_out_of_steps(floefs, events, copy, minio, proxy):
    drop_keys(floefs)
    vended = []

    def vend(_identifier):
        keys = minio.temporary_credentials()
        vended.append(keys)
        config = {"s3.access-key-id": keys.key_id, "s3.secret-access-key": keys.secret}
        return {"config": config | {"s3.session-token": keys.token}}

    with ScriptedRest() as rest:
        rest.tables["db", "events"] = events.iceberg.metadata_location
        rest.vend = vend
        arguments = (rest.source, copy, "--set", "token=hush")
        steps = plan(floefs, *arguments, "--part-size", "4K")
        for secret in ("hush", vended[0].key_id, vended[0].secret, vended[0].token):
            assert secret not in as_text(steps)
        expiry = proxy.fail(
            400, "ExpiredToken", lambda r: is_data_fetch(r) and signed_with(vended[1])(r)
        )
        apply(floefs, steps, *arguments)
        assert expiry.hits > 0
        assert len(rest.calls(is_load)) == 3
    assert read_rows(copy / "db/events") == events.rows()


def test_results_that_cannot_be_written_are_a_failure(floefs, primary, copy):
    steps = plan(floefs, primary.uri, copy)
    with open("/dev/full", "w") as full:
        child = floefs.start("apply", primary.uri, copy, stdin=subprocess.PIPE, stdout=full)
    _, stderr = child.communicate(as_text(steps), timeout=60)
    assert child.returncode == 1
    assert "cannot write the result" in stderr
