import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
from types import SimpleNamespace

import httpx
import pytest

from gateway.doors.http import app as http
from gateway.doors.http import models
from gateway.doors.http.body import MAX_BODY_BYTES
from policy.errors import TooLarge
from tests.support.serving import COUNT, make_visits, serving_app

FRESH = {"sql": COUNT, "fresh": True}
KEY = {"Idempotency-Key": "k"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    stopping = threading.Event()
    with (
        make_visits(tmp_path_factory.mktemp("http")) as data,
        serving_app(http.create_app(data, stopping)) as url,
    ):
        yield SimpleNamespace(data=data, url=url, stopping=stopping)


def new_analyst(gateway, url=None):
    token = gateway.data.ledger.add_analyst(uuid.uuid4().hex, 3)
    headers = {"Authorization": f"Bearer {token}"}
    limits = httpx.Limits(max_connections=None)
    return httpx.Client(
        base_url=url or gateway.url, headers=headers, timeout=60, limits=limits, trust_env=False, verify=False
    )


@pytest.fixture
def client(gateway):
    with new_analyst(gateway) as client:
        yield client


@pytest.fixture
def held(monkeypatch):
    """Queries with `fresh` wait until `held.release` is set."""
    gate = SimpleNamespace(entered=threading.Event(), release=threading.Event())
    answer = http.answer

    def slow_answer(dataset, caller, query):
        if query.fresh:
            gate.entered.set()
            assert gate.release.wait(60)
        return answer(dataset, caller, query)

    monkeypatch.setattr(http, "answer", slow_answer)
    yield gate
    gate.release.set()


def problem(reply):
    body = reply.json()
    assert models.Error.model_validate(body).model_dump(exclude_unset=True) == body
    return reply.status_code, body["error"]["code"]


def spent(client):
    return client.get("/v1/budget").json()["spent"]["epsilon"]


def test_replies_match_their_openapi_description(client):
    first, again = (client.post("/v1/query", json={"sql": COUNT, "epsilon": 2}).json() for _ in range(2))
    assert abs(first["rows"][0][0] - 500) < 300
    assert (first["cost"]["epsilon"], first["remaining"]["epsilon"], first["cached"]) == (2, 1, False)
    assert (again["cost"]["epsilon"], again["rows"], again["cached"]) == (0, first["rows"], True)
    dry_run = client.post("/v1/query", json={"sql": COUNT, "dry_run": True}).json()
    served = [(models.Answer, body) for body in (first, dry_run)]
    for model in (models.Budget, models.Schema, models.History):
        served.append((model, client.get(f"/v1/{model.__name__.lower()}").json()))
    for model, body in served:
        assert model.model_validate(body).model_dump(mode="json", exclude_unset=True) == body
    assert [entry["sql"] for entry in served[-1][1]["history"]] == [COUNT]
    assert problem(client.post("/v1/query", json=FRESH | {"epsilon": 2})) == (403, "budget_exhausted")
    assert spent(client) == 2


def test_docs_and_health_need_no_token(client):
    del client.headers["Authorization"]
    assert client.get("/health").json() == {"status": "ok"}
    assert "openapi.json" in client.get("/docs").text
    described = client.get("/openapi.json").json()
    query = described["paths"]["/v1/query"]["post"]
    assert query["requestBody"]["content"]["application/json"]["schema"]["required"] == ["sql"]
    assert set(query["responses"]) == {"200", "400", "401", "403", "413", "429", "default"}
    assert set(query["security"][0]) == set(described["components"]["securitySchemes"])


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer wrong", b"Basic YTpi", b"Bearer \xff"])
def test_the_token_is_checked_before_anything_else(client, header):
    headers = {b"Authorization": header}
    replies = [client.get(f"/v1/{path}", headers=headers) for path in ("budget", "schema", "history", "x")]
    replies.append(client.post("/v1/query", headers=headers, content=b"{" * (MAX_BODY_BYTES + 1)))
    assert {problem(reply) for reply in replies} == {(401, "unauthorized")}


BAD_FIELDS = [
    {"sql": 1},
    {"sql": "SELEC 1"},
    {"sql": "SELECT * FROM visits"},
    {"sql": "SELECT '\ud800'"},
    {"\ud800": 1},
    {"epsilon": float("nan")},
    {"epsilon": -1},
    {"epsilon": True},
    {"epsilom": 1},
    {"mechanism": "none"},
    {"params": {"a": 1}},
    *({"params": [bad]} for bad in ([], {}, {"date": "x"}, {"decimal": "x"}, {"decimal": 1}, {"a": "b"})),
]
BAD_BODIES = [b"", b"{", b"[]", b"null", b"{}", b"\xff", b"[" * 100_000, b"9" * 9000]


def test_bad_requests_are_refused_for_free(client):
    for body in BAD_BODIES + [json.dumps({"sql": COUNT} | fields) for fields in BAD_FIELDS]:
        assert problem(client.post("/v1/query", content=body)) == (400, "refused"), body[:80]
    assert problem(client.get("/v1/history?limit=x")) == (400, "refused")
    assert problem(client.get("/nowhere")) == (404, "not_found")
    assert problem(client.get("/v1/query")) == (405, "method_not_allowed")
    assert spent(client) == 0


def test_a_large_request_is_refused_with_or_without_a_stated_length(client):
    body = b" " * MAX_BODY_BYTES + json.dumps(FRESH).encode()
    for content in (body, iter([body])):
        assert problem(client.post("/v1/query", content=content)) == (413, "too_large")


@pytest.mark.parametrize("headers", [{}, KEY])
def test_an_unexpected_failure_quotes_nothing(client, monkeypatch, caplog, headers):
    cell = uuid.uuid4().hex
    monkeypatch.setattr(http, "answer", lambda *_: int(f"{cell}!"))
    reply = client.post("/v1/query", json=FRESH, headers=headers)
    assert problem(reply) == (500, "internal")
    assert "ValueError" in caplog.text
    assert cell not in reply.text + caplog.text


def test_one_analysts_flood_is_limited_and_stalls_nobody_else(gateway, client, held):
    flood = gateway.data.home.policy.limits.open_requests + 1
    query = FRESH | {"dry_run": True}
    with ThreadPoolExecutor(flood) as pool, new_analyst(gateway) as other:
        sent = [pool.submit(client.post, "/v1/query", json=query) for _ in range(flood)]
        try:
            assert problem(next(as_completed(sent)).result()) == (429, "rate_limited")
            assert other.get("/health").is_success
            assert other.post("/v1/query", json={"sql": COUNT}).is_success
            assert spent(other) == 1
        finally:
            held.release.set()
        assert sum(each.result().is_success for each in sent) == flood - 1
    assert spent(client) == 0


def test_a_retry_is_free_even_while_the_first_runs_on_another_server(gateway, client, held):
    with serving_app(http.create_app(gateway.data)) as second, ThreadPoolExecutor() as pool:
        sent = [
            pool.submit(client.post, f"{url}/v1/query", json=FRESH, headers=KEY)
            for url in [gateway.url, second] * 3
        ]
        held.entered.wait(60)
        held.release.set()
        replies = [each.result() for each in sent]
    assert {(reply.status_code, reply.text) for reply in replies} == {(200, replies[0].text)}
    assert sum("Idempotent-Replayed" in reply.headers for reply in replies) == 5
    assert spent(client) == 1
    assert not list((gateway.data.path / "requests").iterdir())


def test_a_key_belongs_to_one_request_of_one_analyst(gateway, client):
    client.post("/v1/query", json=FRESH, headers=KEY)
    assert problem(client.post("/v1/query", json=FRESH | {"epsilon": 2}, headers=KEY)) == (400, "refused")
    with new_analyst(gateway) as other:
        other.post("/v1/query", json=FRESH, headers=KEY)
        assert spent(other) == spent(client) == 1


def test_a_retry_does_not_pay_again_for_a_failure_after_the_charge(client, monkeypatch):
    answer = http.answer

    def time_out(*args):
        answer(*args)
        raise TooLarge("Too slow.")

    monkeypatch.setattr(http, "answer", time_out)
    for _ in range(2):
        assert problem(client.post("/v1/query", json=FRESH, headers=KEY)) == (413, "too_large")
    assert spent(client) == 1


def test_a_stopping_server_charges_nothing(gateway, client):
    gateway.stopping.set()
    reply = client.post("/v1/query", json=FRESH)
    gateway.stopping.clear()
    assert problem(reply) == (503, "unavailable")
    assert spent(client) == 0
