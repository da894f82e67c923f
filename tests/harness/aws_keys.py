"""Stand-ins on loopback for what hands out AWS keys. The keys are real ones, from MinIO's STS."""

import json
import shlex
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from harness.scripted import Reply, Scripted

ROLE = "arn:aws:iam::123456789012:role/reader"
ROLES_PATH = "/latest/meta-data/iam/security-credentials/"
KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def signed_with(keys):
    return lambda request: f"={keys.key_id}/" in request.headers.get("authorization", "")


def form_of(call):
    return dict(parse_qsl(call.body.decode()))


def drop_keys(floefs):
    """Leaves floefs its endpoint and region, but no keys in the environment."""
    for name in KEY_VARIABLES:
        floefs.env.pop(name, None)


def write_profiles(floefs, config="", credentials=""):
    folder = floefs.folder / "home/.aws"
    folder.mkdir(exist_ok=True)
    (folder / "config").write_text(config)
    (folder / "credentials").write_text(credentials)


def as_profile(keys):
    lines = f"aws_access_key_id = {keys.key_id}\naws_secret_access_key = {keys.secret}\n"
    return lines + (f"aws_session_token = {keys.token}\n" if keys.token else "")


def as_json(keys, token_name="SessionToken"):
    return {"AccessKeyId": keys.key_id, "SecretAccessKey": keys.secret, token_name: keys.token}


def as_process(script):
    return f"credential_process = sh -c {shlex.quote(script)}\n"


def printing(keys):
    """A shell command that prints keys as a credential_process does."""
    return f"echo {shlex.quote(json.dumps({'Version': 1} | as_json(keys)))}"


class KeyServer(Scripted):
    """STS, a container's endpoint and an instance's metadata service, all in one.

    `issued` lists the keys given out. They are said to last `life_s`, and `token` is the secret
    that all three services want of a caller.
    """

    def __init__(self, minio):
        super().__init__()
        self.issued = []
        self.life_s = 3600
        self.token = "hush-caller-token"
        self._minio = minio

    def lead_here(self, floefs, source):
        """Makes `source` the one from which floefs gets its keys."""
        drop_keys(floefs)
        token_file = floefs.folder / "token"
        token_file.write_text(f"{self.token}\n")
        floefs.env |= {
            "web-identity": {
                "AWS_ENDPOINT_URL_STS": self.url,
                "AWS_ROLE_ARN": ROLE,
                "AWS_WEB_IDENTITY_TOKEN_FILE": token_file.name,
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/container",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN": self.token,
            },
            "container-token-file": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/container",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN": "outranked",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file.name,
            },
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
                "AWS_EC2_METADATA_DISABLED": "false",
                "AWS_METADATA_SERVICE_TIMEOUT": "20",
            },
        }[source]

    def answer(self, call):
        if call.method == "POST":
            return self._sts(call)
        if call.path == "/container":
            return self._json() if call.headers.get("authorization") == self.token else Reply(403)
        return self._instance(call)

    def _issue(self):
        keys = self._minio.temporary_credentials()
        self.issued.append(keys)
        return keys, datetime.fromtimestamp(time.time() + self.life_s, UTC).isoformat()

    def _json(self):
        keys, expiry = self._issue()
        return Reply(body=as_json(keys, "Token") | {"Expiration": expiry})

    def _sts(self, call):
        form = form_of(call)
        if form["Action"] != "AssumeRole" and form["WebIdentityToken"] != self.token:
            return sts_refusal("InvalidIdentityToken")
        keys, expiry = self._issue()
        fields = as_json(keys) | {"Expiration": expiry}
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for name in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            xml = f"<{name}>{xml}</{name}>"
        return Reply(body=xml.encode())

    def _instance(self, call):
        if (call.method, call.path) == ("PUT", "/latest/api/token"):
            has_life = "x-aws-ec2-metadata-token-ttl-seconds" in call.headers
            return Reply(body=self.token.encode()) if has_life else Reply(400)
        if call.headers.get("x-aws-ec2-metadata-token") != self.token:
            return Reply(401)
        if call.path == ROLES_PATH:
            return Reply(body=b"reader\n")
        return self._json() if call.path == f"{ROLES_PATH}reader" else Reply(404)


def sts_refusal(code, message="injected fault"):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(400, f"<ErrorResponse>{error}</ErrorResponse>".encode())
