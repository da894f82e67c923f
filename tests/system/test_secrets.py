"""Every secret here holds a canary, and every server that is sent one echoes it."""

import base64
import json
from pathlib import Path
from urllib.parse import quote

import pytest

from harness.aws_keys import (
    KeyServer,
    as_process,
    as_profile,
    drop_keys,
    printing,
    sts_refusal,
    write_profiles,
)
from harness.loopback import HOST, refusing_port
from harness.proxy import Fault
from harness.s3 import CREDENTIALS, Credentials
from harness.scripted import Reply, Scripted, ScriptedGlue, ScriptedRest, refusal
from harness.waiting import wait_until
from harness.watch import OFTEN

CANARY = "Canary"
KEYS = Credentials("key-id", f"{CANARY}/secret+", f"{CANARY}Token")
PROXY_LOGIN = f"me:{CANARY}@proxy"
# What a server that means no harm may do with a request: quote it, and send it elsewhere.
STATUSES = (400, 403, 307)


class Search:
    """Looks for the canary, and for `secrets`, wherever floefs leaves words."""

    def __init__(self, floefs):
        self.floefs = floefs
        self.secrets = [CANARY, base64.b64encode(PROXY_LOGIN.encode()).decode(), CREDENTIALS.secret]

    def check(self, place, content):
        assert not [secret for secret in self.secrets if secret.encode() in content], place

    def run(self, *arguments):
        result = self.floefs.run(*arguments)
        self.check(result, (result.stdout + result.stderr).encode())
        return result

    def check_all(self):
        for path in self.floefs.mounts():
            self.run("status", path)
            self.run("status", path, "--json")
        files = [path for path in self.floefs.cache.rglob("*") if path.is_file()]
        files += [Path(f"/proc/{pid}/cmdline") for pid in self.floefs.processes()]
        for path in files:
            self.check(path, bytes(path) + path.read_bytes())
        mounts = Path("/proc/mounts").read_bytes().splitlines()
        self.check("mounts", b"".join(m for m in mounts if bytes(self.floefs.folder) in m))


def words_of(call):
    """The secrets of a request, as sent and encoded once more."""
    names = ("authorization", "x-amz-security-token", "proxy-authorization", "x-api-key")
    sent = [call.headers[name].split()[-1] for name in names if name in call.headers]
    sent = [word for word in sent if not word.startswith("Signature=")]
    return " ".join([*sent, *(quote(word, safe="") for word in sent)])


class Scene:
    """Each method sets one kind of source up, and returns the arguments that mount it."""

    def __init__(self, floefs, events, proxy, keys, rest, glue):
        self.floefs, self.events, self.proxy = floefs, events, proxy
        self.keys, self.rest, self.glue = keys, rest, glue
        keys.token = f"{CANARY}Caller"
        for catalog in (rest, glue):
            catalog.tables["db", "events"] = events.iceberg.metadata_location
        floefs.env |= {"AWS_ENDPOINT_URL_GLUE": glue.url, "AWS_ENDPOINT_URL_STS": keys.url}

    def s3_settings_and_proxy(self, granted):
        self.floefs.env["http_proxy"] = self.proxy.endpoint(f"{quote(PROXY_LOGIN, ':')}@{HOST}")
        keys = {"access-key-id": granted.key_id, "secret-access-key": granted.secret}
        options = [f"--set=s3.{key}={value}" for key, value in keys.items()]
        return [self.events.uri, *options, "--set", f"s3.session-token={granted.token}"]

    def process_and_role(self, granted):
        drop_keys(self.floefs)
        script = f"echo {CANARY} >&2; {printing(KEYS)}"
        role = "[default]\nrole_arn = r\nsource_profile = tool\n"
        write_profiles(self.floefs, f"{role}[profile tool]\n{as_process(script)}")
        return [self.events.uri]

    def web_identity(self, granted):
        self.keys.lead_here(self.floefs, "web-identity")
        return [self.events.uri]

    def container_and_glue(self, granted):
        self.keys.lead_here(self.floefs, "container")
        return ["glue://"]

    def instance_and_signed_rest(self, granted):
        self.keys.lead_here(self.floefs, "instance")
        return [self.rest.source, "--set", "rest.sigv4-enabled=true", "--set", f"token={CANARY}+/"]

    def oauth_and_vending(self, granted):
        drop_keys(self.floefs)
        config = {
            "s3.access-key-id": granted.key_id,
            "s3.secret-access-key": granted.secret,
            "s3.session-token": granted.token,
        }
        self.rest.vend = lambda _: {"config": config}
        self.keys.override(Reply(body={"access_token": f"{CANARY}Issued"}), times=1)
        return [
            self.rest.source,
            f"--set=oauth2-server-uri={self.keys.url}/login",
            f"--set=credential=me:{CANARY}",
            f"--set=header.X-Api-Key={CANARY}Gate",
        ]

    def echo(self, status, elsewhere):
        """Makes every server refuse, quote the request, and point elsewhere."""
        moved = {"Location": elsewhere}

        def of_catalog(call):
            reply = refusal(status, words_of(call), words_of(call))
            return Reply(status, reply.body, moved)

        def of_keys(call):
            token = call.headers.get("x-amz-security-token", self.keys.token)
            return Reply(status, sts_refusal(token, call.body.decode()).body, moved)

        for server, reply in (
            (self.keys, of_keys),
            (self.rest, of_catalog),
            (self.glue, of_catalog),
        ):
            server.heal()
            server.override(reply)
        self.proxy.heal()
        token = self.proxy.requests()[-1].headers["x-amz-security-token"]
        self.proxy.add(Fault(error=(status, token), headers=moved | {"x-amz-bucket-region": token}))


@pytest.fixture
def scene(floefs, minio, events, proxy):
    with KeyServer(minio) as keys, ScriptedRest() as rest, ScriptedGlue() as glue:
        yield Scene(floefs, events, proxy, keys, rest, glue)


@pytest.mark.parametrize(
    "kind",
    [
        Scene.s3_settings_and_proxy,
        Scene.process_and_role,
        Scene.web_identity,
        Scene.container_and_glue,
        Scene.instance_and_signed_rest,
        Scene.oauth_and_vending,
    ],
    ids=lambda kind: kind.__name__,
)
def test_no_secret_is_shown_stored_or_sent_elsewhere(floefs, minio, scene, kind):
    granted = minio.temporary_credentials()
    source, *options = kind(scene, granted)
    mount = floefs.mount(source, *options, *OFTEN)
    mount.prefetch()
    search = Search(floefs)
    for keys in (granted, *scene.keys.issued):
        search.secrets += [keys.secret, keys.token[:40], keys.token[-40:]]

    with Scripted() as elsewhere:
        for status in STATUSES:
            scene.echo(status, elsewhere.url)
            # A new process must log in again, and so hears what the sources of keys echo.
            result = search.run("prefetch", source, *options, "--cache", floefs.folder / "other")
            assert result.returncode == 1
            wait_until(lambda: mount.status()["error"], "the refusal to show")
            search.check_all()
        assert not elsewhere.calls()
    mount.unmount()
    search.check_all()


def test_catalog_behind_a_proxy_may_echo_its_login(floefs):
    with ScriptedRest() as gateway, refusing_port() as port:
        gateway.override(lambda call: refusal(400, message=f"{words_of(call)} {PROXY_LOGIN}"))
        floefs.env["http_proxy"] = gateway.url.replace("//", f"//{quote(PROXY_LOGIN, ':')}@")
        result = Search(floefs).run("prefetch", f"rest+http://{HOST}:{port}")
    assert "*** *** me:***" in result.stderr


def test_secret_in_the_wrong_place_is_not_repeated(floefs, events):
    with refusing_port() as port:
        place = f"{HOST}:{port}"
        login = f"me:{CANARY}@{place}"
        sources = [
            f"s3://me:a/{CANARY}@lake/t",
            f"rest+http://{login}",
            f"rest+http://{CANARY}@{place}",
            f"rest+http://{place}?token={CANARY}",
            f"nessie+http://{login}/api/v2",
            f"postgresql://{login}/db",
            f"jdbc:postgresql://{place}/db?password={CANARY}",
            f"https://{login}/t",
        ]
        variables = {
            "AWS_ENDPOINT_URL": f"http://{login}",
            "http_proxy": f"http://{login}",
            "all_proxy": f"odd://{login}",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{place}/{CANARY}",
            "AWS_WEB_IDENTITY_TOKEN_FILE": CANARY,
        }
        search = Search(floefs)
        for source in sources:
            for command in ("prefetch", "status"):
                assert search.run(command, source, "--cache", floefs.cache).returncode != 0
        drop_keys(floefs)
        usual = floefs.env | {"AWS_ROLE_ARN": "r"}
        for name, value in variables.items():
            floefs.env = usual | {name: value}
            assert search.run("prefetch", events.uri, "--cache", floefs.cache).returncode == 1
        floefs.env = usual
        for profile in (
            as_process(f"echo {CANARY}; echo {CANARY} >&2"),
            as_process(f"echo '{json.dumps({'AccessKeyId': f'{CANARY} x'})}'; exit 1"),
            as_profile(KEYS).replace(" = ", " "),
        ):
            write_profiles(floefs, credentials=f"[default]\n{profile}")
            assert search.run("prefetch", events.uri, "--cache", floefs.cache).returncode == 1
        search.check_all()
