"""What analysts leave for the owner, and the options in their histories."""

import json

import httpx
import pytest
import yaml

from gateway.doors.http.app import create_app
from gateway.owner.advise import advise_on, logged
from tests.support.serving import COUNT, make_visits, serving_app

ODD = "\x1b[2J\n\u2028rollups: {}"


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("requests")) as data, serving_app(create_app(data)) as url:
        tokens = {name: data.ledger.add_analyst(name, 3) for name in ("ann", "bo")}

        def call(name, path, body=None):
            headers = {"Authorization": f"Bearer {tokens[name]}", "Content-Type": "application/json"}
            method, content = ("POST", json.dumps(body)) if body else ("GET", None)
            return httpx.request(method, url + path, headers=headers, content=content, trust_env=False)

        yield data, call


def test_a_history_has_only_its_own_options_and_they_find_the_answer_again(door):
    _, call = door
    call("ann", "/v1/query", {"sql": COUNT, "epsilon": 0.25, "delta": 1e-9, "mechanism": "gaussian"})
    call("bo", "/v1/requests", {"sql": COUNT})
    assert call("bo", "/v1/history").json() == {"history": []}
    [entry] = call("ann", "/v1/history").json()["history"]
    assert entry["options"]["mechanism"] == "gaussian"
    assert call("ann", "/v1/query", {"sql": entry["sql"], **entry["options"]}).json()["cached"]


def test_a_request_stays_text_in_advice(door):
    data, call = door
    for body in (
        {"sql": f"SELECT COUNT(*) FROM visits WHERE CAST(minutes AS TEXT) = '{ODD}'"},
        {"sql": f"SELECT COUNT(*) FROM visits WHERE minutes > 1 AND DATE '{ODD}' IS NULL"},
        {"sql": f'SELECT "{ODD}" FROM visits'},
        {"sql": "SELECT SUM(minutes) FROM visits WHERE minutes = ?", "params": [ODD]},
        {"sql": COUNT, "dialect": ODD},
        {"sql": COUNT, "params": [{"a": [ODD]}]},
        {"sql": f"SELECT '\ud800' {ODD}"},
    ):
        assert call("bo", "/v1/requests", body).status_code in (200, 400)
    text, remarks = advise_on(data.home, logged(data.home), only_missing=True)
    assert "(requested by bo)" in text.splitlines()[1] and list(yaml.safe_load(text)) == ["rollups"]
    assert len(remarks) > 4 and all(line.isprintable() for line in (*text.split("\n"), *remarks))
