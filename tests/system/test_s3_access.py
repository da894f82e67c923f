"""Reaching S3: signatures, session tokens, addressing styles, settings and TLS."""

import pytest

from harness.driver import error_line
from harness.loopback import HOST, refusing_port
from harness.proxy import Proxy
from harness.s3 import BUCKET, Credentials
from harness.tls import Authority
from harness.traffic import is_data_fetch


def prefetch(floefs, primary, *options):
    return floefs.run("prefetch", primary.uri, "--cache", floefs.cache, *options)


def assert_copies(floefs, proxy, primary, *options):
    result = prefetch(floefs, primary, *options)
    assert result.returncode == 0, result.stderr
    assert proxy.uris(is_data_fetch) == set(primary.data_files())


def test_session_token_is_taken_from_the_environment(floefs, minio, proxy, events):
    floefs.env |= minio.temporary_credentials().environment()
    assert_copies(floefs, proxy, events)
    tokens = {request.headers.get("x-amz-security-token") for request in proxy.requests()}
    assert tokens == {floefs.env["AWS_SESSION_TOKEN"]}


def test_custom_endpoint_defaults_to_path_style(floefs, proxy, events):
    floefs.env["AWS_ENDPOINT_URL"] = proxy.endpoint("localhost")
    assert_copies(floefs, proxy, events)
    assert {request.headers["host"] for request in proxy.requests()} == {f"localhost:{proxy.port}"}


@pytest.mark.usefixtures("minio")
def test_virtual_host_style_puts_the_bucket_in_the_host(floefs, proxy, events):
    floefs.env["AWS_ENDPOINT_URL"] = proxy.endpoint("localhost")
    assert_copies(floefs, proxy, events, "--set", "s3.path-style-access=false")
    hosts = {request.headers["host"] for request in proxy.requests()}
    assert hosts == {f"{BUCKET}.localhost:{proxy.port}"}


def test_settings_override_the_environment(floefs, minio, proxy, events):
    granted = minio.temporary_credentials()
    settings = {
        "s3.endpoint": proxy.endpoint(),
        "s3.region": "eu-north-1",
        "s3.access-key-id": granted.key_id,
        "s3.secret-access-key": granted.secret,
        "s3.session-token": granted.token,
    }
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    with refusing_port() as port:
        floefs.env |= Credentials("wrong", "wrong", "wrong").environment()
        floefs.env["AWS_ENDPOINT_URL"] = f"http://{HOST}:{port}"
        assert_copies(floefs, proxy, events, *options)
    assert all("/eu-north-1/s3/" in r.headers["authorization"] for r in proxy.requests())


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls_proxy(floefs, s3, authority):
    with Proxy(s3.port, authority.server_context("localhost")) as proxy:
        floefs.env["AWS_ENDPOINT_URL"] = proxy.endpoint("localhost")
        yield proxy


def test_tls_trusts_the_authority_in_aws_ca_bundle(floefs, tls_proxy, authority, events):
    floefs.env["AWS_CA_BUNDLE"] = authority.bundle
    assert_copies(floefs, tls_proxy, events)


def test_tls_refuses_an_unknown_authority(floefs, tls_proxy, events):
    assert "AWS_CA_BUNDLE" in error_line(floefs.try_mount(events.uri))
    assert tls_proxy.requests() == []


def test_tls_refuses_a_certificate_for_another_host(floefs, tls_proxy, authority, events):
    floefs.env |= {"AWS_CA_BUNDLE": authority.bundle, "AWS_ENDPOINT_URL": tls_proxy.endpoint(HOST)}
    assert "certificate" in error_line(prefetch(floefs, events))
    assert tls_proxy.requests() == []
