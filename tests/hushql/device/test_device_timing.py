"""When a report leaves says nothing about the rows. The clock here is a count of evaluated forms."""

from types import SimpleNamespace

import pytest

from hushql.device import Device, client, forms
from hushql.errors import InterfaceError
from tests.support.rounds import config_of

X_IS_ONE = ["eq", ["column", "x", "integer"], ["literal", "integer", "1"]]
SLOW = ["least", *[["literal", "integer", "1"]] * 2000]
TERMS = {"partner_key": "2" * 64, "epsilon": 1, "tables": {"t": ["x"]}}


def answer(monkeypatch, state, fields, rows):
    """The seconds until the upload, and the outcome."""
    now, sent, convert = [0.0], [], forms.KINDS["integer"]

    def wait(seconds):
        now[0] += seconds

    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=wait)
    offer = config_of(where=X_IS_ONE, **fields).model_dump(mode="json")
    with monkeypatch.context() as patch, Device("http://127.0.0.1", "t", state=state, **TERMS) as device:
        patch.setattr(client, "time", clock)
        patch.setattr(forms, "time", clock)
        patch.setitem(forms.KINDS, "integer", lambda value: wait(0.001) or convert(value))
        patch.setattr(device._link, "get", lambda _: {"rounds": [offer]})
        patch.setattr(device._link, "upload", lambda *_: sent.append(now[0]))
        [outcome] = device.contribute({"t": rows})
    return sent[0], outcome


@pytest.mark.parametrize(
    ("fields", "cut_short"),
    [
        ({"keys": [{"value": ["null"], "among": [SLOW]}]}, False),
        ({"statistics": [{"kind": "count", "value": SLOW, "epsilon": 1}]}, True),
    ],
)
def test_slow_expressions_do_not_tell_the_leader_what_matched(monkeypatch, tmp_path, fields, cut_short):
    devices = ([], [{"x": 0}], [{"x": 0}] * 5000, [{"x": 1}])
    answers = [answer(monkeypatch, tmp_path / str(n), fields, rows) for n, rows in enumerate(devices)]
    assert [seconds for seconds, _ in answers] == pytest.approx([answers[0][0]] * 4)
    assert {outcome.status for _, outcome in answers} == {"sent"}
    assert ["pad_seconds" in outcome.reason for _, outcome in answers] == [False, False, True, cut_short]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_an_impossible_pad_is_refused(tmp_path, seconds):
    with pytest.raises(InterfaceError, match="pad_seconds"):
        Device("http://127.0.0.1", "t", state=tmp_path / "s", pad_seconds=seconds, **TERMS)
