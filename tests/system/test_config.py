"""--config, through the real binary. tests/unit/test_config.c has the format's details."""

import json
import re
from pathlib import Path

from harness.driver import error_line
from harness.engines import read_rows
from harness.proxy import Proxy
from harness.s3 import CREDENTIALS

EXAMPLE = Path(__file__).parents[2] / "packaging/example.conf"


def test_one_file_drives_every_command(floefs, proxy, events):
    floefs.env |= {"AWS_SECRET_ACCESS_KEY": "stale", "AWS_SESSION_TOKEN": "stale"}
    del floefs.env["AWS_ENDPOINT_URL"]
    config = floefs.folder / "lake.conf"
    config.write_text(
        f"""\ufeffsource = "{events.uri}"
            mountpoint = {floefs.mountpoint()}
            cache = ~/replica   # of the lake
            cache-size = 10 GiB
            follow = yes
            s3.endpoint = {proxy.endpoint()}
            client.session-token = stale
            [source]
            s3.access-key-id = {CREDENTIALS.key_id}
            s3.secret-access-key = '{CREDENTIALS.secret}'
        """,
        newline="\r\n",
    )
    for command in ("mount", "wait", "prefetch", "verify", "gc"):
        floefs.succeed(command, "--config", config)
    assert read_rows(floefs.mountpoint()) == events.rows()
    floefs.succeed("unmount", "--config", config)

    status = json.loads(floefs.succeed("status", "--config", config, "--json").stdout)
    assert status["cache"] == str(floefs.folder / "home/replica")
    assert status["tables"][0]["offline_ready"]
    assert not any("x-amz-security-token" in request.headers for request in proxy.requests())


def test_each_side_of_a_push_signs_with_its_own_keys(floefs, minio, proxy, events, warehouse):
    temporary = minio.temporary_credentials()
    floefs.env["AWS_SESSION_TOKEN"] = "stale"
    config = floefs.folder / "lake.conf"
    with Proxy(minio.port) as far:
        config.write_text(
            f"""[source]
                url = {events.uri}
                s3.access-key-id = {temporary.key_id}
                s3.secret-access-key = {temporary.secret}
                s3.session-token = {temporary.token}
                [target dr]
                url = {warehouse.uri}
                s3.endpoint = {far.endpoint()}
                s3.access-key-id = {CREDENTIALS.key_id}
                s3.secret-access-key = {CREDENTIALS.secret}
            """
        )
        floefs.succeed("push", "dr", "--config", config)

    for side, keys in [(proxy, temporary), (far, CREDENTIALS)]:
        assert side.requests()
        for request in side.requests():
            assert f"Credential={keys.key_id}/" in request.headers["authorization"]
            assert request.headers.get("x-amz-security-token") == keys.token
    assert minio.get(f"{warehouse.uri}/metadata/version-hint.text") == b"1"


def test_every_option_is_a_key(floefs):
    """A value that no option takes shows that the key has reached its option."""
    floefs.guesses_version = False
    config = floefs.folder / "lake.conf"
    commands = floefs.succeed("--help").stdout.split("\n\n")[1]
    takers = {
        key: command
        for command in re.findall(r"^  (\w+)", commands, re.MULTILINE)
        for key in re.findall(r"(?m)^  (?:-\w, )?--([\w-]+)", floefs.succeed(command, "-h").stdout)
    }
    assert len(takers) > 30
    for key, command in takers.items():
        config.write_text(f"\n{key} =\n")
        line = error_line(floefs.run(command, "absent", "--config", config), 2)
        assert f"{config}:2: " in line
        assert "there is no" not in line


def test_example_is_valid_with_every_line_turned_on(floefs):
    config = floefs.folder / "lake.conf"
    config.write_text(re.sub(r"(?m)^#(?=\S)", "", EXAMPLE.read_text()))
    # The surplus operand stops the command once it has read the file.
    result = floefs.run("mount", "a", "b", "c", "--config", config)
    assert "usage: floefs mount" in error_line(result, 2)
