"""No token crosses a network in the clear. No test here reaches beyond loopback: sockets are mocked."""

from contextlib import contextmanager

import httpx
import pytest
import sqlalchemy as sa

import hushql
from gateway.doors import server
from gateway.doors.rounds import partner_service
from hushql.device import Device
from hushql.plain_http import is_loopback
from policy.errors import BadInput
from tests.support import cli
from tests.support.serving import make_visits

FAR = "http://gateway.invalid:8000"


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """Each request that would have left, and whether through a proxy. All are redirected."""
    requests = []

    def handle(transport, request):
        requests.append((str(request.url), "Proxy" in type(transport._pool).__name__))
        return httpx.Response(307, headers={"Location": f"{FAR}/elsewhere"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setenv("HUSHQL_TOKEN", "secret")
    for name in ("ALLOW_HTTP", "BEHIND_PROXY", "TLS_CERT"):
        monkeypatch.delenv(f"HUSHQL_{name}", raising=False)
    return requests


def test_what_is_loopback():
    near = [
        "localhost",
        "LocalHost",
        "127.0.0.1",
        "127.255.3.4",
        "::1",
        "0:0:0:0:0:0:0:1",
        "::ffff:127.0.0.1",
    ]
    far = [
        "127.0.0.1.example.com",
        "localhost.example.com",
        "a.localhost",
        "128.0.0.1",
        "0.0.0.0",
        "::",
        "0",
        "",
    ]
    assert [host for host in near + far if is_loopback(host)] == near


@pytest.mark.parametrize(
    ("url", "allowed", "proxied"),
    [
        ("http://127.0.0.2:1", False, False),
        ("http://[::1]:1", False, False),
        ("https://localhost:1", False, False),
        (FAR, True, False),
        ("https://gateway.invalid", False, True),
    ],
)
def test_a_token_follows_no_redirect_and_reaches_no_proxy_in_the_clear(
    url, allowed, proxied, sent, monkeypatch
):
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", "")
    with hushql.connect(url, allow_http=allowed) as db, pytest.raises(hushql.Error, match="redirects"):
        db.budget()
    assert sent == [(f"{url}/v1/budget", proxied)]


def test_the_client_must_be_told(monkeypatch, tmp_path):
    def refused(make, *arguments, **options):
        with pytest.raises(hushql.InterfaceError, match="only on loopback"):
            make(*arguments, **options)

    refused(hushql.connect, FAR)
    refused(hushql.connect, "HTTP://127.0.0.1.example.com")
    monkeypatch.setenv("HUSHQL_ALLOW_HTTP", "0")
    refused(hushql.connect, FAR)
    monkeypatch.setenv("HUSHQL_ALLOW_HTTP", "perhaps")
    with pytest.raises(hushql.InterfaceError, match="HUSHQL_ALLOW_HTTP can't be read"):
        hushql.connect(FAR)
    monkeypatch.setenv("HUSHQL_ALLOW_HTTP", "1")
    hushql.connect(FAR).close()
    refused(hushql.connect, FAR, allow_http=False)
    refused(Device, FAR, "t", partner_key="a" * 64, state=tmp_path / "state", epsilon=1, tables={})


def test_sqlalchemy_must_be_told():
    url = FAR.replace("http", "hushql")
    for options in ("", "?allow_http=false"):
        with pytest.raises(sa.exc.InterfaceError, match="only on loopback"):
            sa.create_engine(url + options).connect()
    sa.create_engine(f"{url}?allow_http=true").connect().close()


@pytest.mark.parametrize(
    "line",
    [
        "query URL SQL",
        "shell URL",
        "budget URL",
        "evaluate URL t",
        "model fit URL m --dry-run",
        "model vote URL m f",
    ],
)
def test_each_command_must_be_told(line, sent, monkeypatch):
    words = line.replace("URL", FAR).split()
    refused = cli.hushql(*words, stdin="SELECT 1;")
    assert (refused.status, sent) == (2, []) and "--allow-http" in refused.err
    assert "redirects" in cli.hushql(*words, "--allow-http", stdin="SELECT 1;").err
    monkeypatch.setenv("HUSHQL_ALLOW_HTTP", "1")
    assert "redirects" in cli.hushql(*words, stdin="SELECT 1;").err


def test_the_servers_need_tls_or_a_proxy_beyond_loopback(tmp_path, monkeypatch):
    @contextmanager
    def listen(*_):
        raise BadInput("It would listen now.")
        yield

    def listens(*words):
        result = cli.hushql(*words)
        assert result.status == 2 and ("would listen" in result.err or "--behind-proxy" in result.err)
        return "would listen" in result.err

    for module in (server, partner_service):
        monkeypatch.setattr(module, "listen", listen)
    monkeypatch.setattr(server, "start_logging", lambda _: None)
    make_visits(tmp_path).close()
    for serve in (
        ["serve", tmp_path / "home", "--pg-port", 0],
        ["partner", "serve", tmp_path / "p", "--epsilon", 1],
    ):
        assert not any(listens(*serve, "--host", host) for host in ("0.0.0.0", "::", "gateway.invalid"))
        assert listens(*serve, "--host", "127.0.0.2")
        assert listens(*serve, "--host", "0.0.0.0", "--behind-proxy")
        assert listens(*serve, "--host", "0.0.0.0", "--tls-cert", "cert.pem")
        with monkeypatch.context() as patch:
            patch.setenv("HUSHQL_BEHIND_PROXY", "1")
            assert listens(*serve, "--host", "0.0.0.0")
