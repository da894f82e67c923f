"""The proxy's record of one request, and predicates that choose requests."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote


@dataclass
class Request:
    method: str
    bucket: str
    key: str
    query: dict
    range: str | None
    headers: dict = field(repr=False)
    virtual_host: bool
    status: int | None = None
    # Counted before they are sent, so that the count never trails what the client has seen.
    body_bytes: int = 0

    @classmethod
    def parse(cls, method, target, headers):
        headers = {name.lower(): value for name, value in headers.items()}
        path, _, query = target.partition("?")
        key = unquote(path).removeprefix("/")
        bucket, virtual_host, _ = headers.get("host", "").partition(".localhost")
        if not virtual_host:
            bucket, _, key = key.partition("/")
        query = dict(parse_qsl(query, keep_blank_values=True))
        return cls(method, bucket, key, query, headers.get("range"), headers, bool(virtual_host))

    @property
    def uri(self):
        return f"s3://{self.bucket}/{self.key}"


def anything(_request):
    return True


def is_listing(request):
    return request.method == "GET" and not request.key


def is_fetch(request):
    return request.method == "GET" and bool(request.key)


def is_data_fetch(request):
    return is_fetch(request) and request.key.endswith(".parquet")


def is_fetch_of(uri):
    return lambda request: is_fetch(request) and request.uri == uri
