import threading
import weakref

from rewriter.watchdog import Watchdog


def test_it_holds_nothing_of_a_query_that_has_ended():
    checked = threading.Event()

    def check():
        checked.set()

    held = weakref.ref(check)
    with Watchdog().watching(check):
        assert checked.wait(60)
    del check
    assert held() is None
