"""The search for frequent strings."""

import json
from collections import Counter
from datetime import date

import pytest

from hushql.device.config import MOST_TURNS, STAGE_SHARES, TICKETS, WHOLE_ANSWER, Search
from hushql.device.encoding import bucket_of, encode
from hushql.device.sharing import Layout
from tests.support.rounds import EXACT, aggregators, config_of

DAY = date(2024, 1, 15)
NAMES = ["com.google.android.youtube", "com.google.android.gm", "Straße 東京"]
WORD = ["column", "word", "text"]


def test_names_are_found_whole_and_paid_for_once(tmp_path):
    held = [[name] * (n + 1) for n, name in enumerate(NAMES)] + [["x" * 200], [None], []]
    devices = [[{"day": DAY, "word": word} for word in words] for words in held for _ in range(20)]
    with aggregators(tmp_path) as both:
        status = both.search("words", devices, day=DAY, epsilon=EXACT)
        assert (status["state"], status["stage"]) == ("done", "7 of 7")
        assert both.partner_charges == [EXACT] and both.data.spent()["epsilon"] == EXACT
        assert both.leader.register.where("opened IS NOT NULL") == []
        answer = both.data.ask("SELECT word, COUNT(*) FROM usage GROUP BY 1")
        assert both.data.rows("SELECT COUNT(*) FROM usage") == [[pytest.approx(160, rel=0.15)]]
    found = {word: ends for (word, _), (_, ends) in zip(answer["rows"], answer["intervals"], strict=True)}
    assert found.keys() == set(NAMES)
    assert all(found[name][0] < 20 * (n + 1) < found[name][1] for n, name in enumerate(NAMES))


@pytest.mark.parametrize("turns", range(1, MOST_TURNS + 1))
def test_every_ticket_is_called_as_often_as_was_paid_for(turns):
    stages = [
        Search(id="0" * 32, value=WORD, longest=9, turns=turns, stage=n) for n in range(len(STAGE_SHARES))
    ]
    calls = [(ticket, each.stage) for ticket in range(TICKETS) for each in stages if each.calls(ticket)]
    assert Counter(ticket for ticket, _ in calls) == dict.fromkeys(range(TICKETS), turns)
    assert Counter(stage for _, stage in calls) == {
        each.stage: pytest.approx(each.share * TICKETS) for each in stages
    }


def test_no_list_of_questions_gets_more_than_one_answers_worth():
    bucket = bucket_of("0" * 32, b"abc")
    questions = [{"bucket": bucket, "length": length, "places": [1, 1, 2, 9]} for length in (3, 3, 0)]
    search = {"id": "0" * 32, "value": WORD, "longest": 9, "stage": 2, "questions": questions}
    config = config_of(search=search, statistics=[{"kind": "count", "epsilon": 1}])
    layout = Layout(config)
    weighted = layout.vector(encode(config, [{"word": "abc"}] * 2))[layout.x] * layout.weights
    assert weighted[: config.search.cells].sum() == WHOLE_ANSWER * 3 // 4 and weighted.sum() == WHOLE_ANSWER


def test_a_search_of_the_first_format_is_listed_and_ended(tmp_path):
    with aggregators(tmp_path) as both:
        current = both.open("words", day=DAY)
        search = {"id": current.id, "value": WORD, "length": 12, "stage": 0, "prefixes": [""]}
        text = json.dumps(json.loads(current.config_text) | {"format": 1, "search": search})
        both.leader.register.update(current.id, config=text)
        assert both.status(current)["stage"] == "1 of 25"
        both.leader.finish(current.id)
        assert "earlier hushql" in both.status(current)["note"]
