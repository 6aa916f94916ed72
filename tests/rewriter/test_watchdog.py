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


def test_a_check_that_raises_does_not_end_the_others():
    watchdog, checked = Watchdog(), threading.Event()
    with watchdog.watching(lambda: 1 / 0), watchdog.watching(checked.set):
        assert checked.wait(60)
