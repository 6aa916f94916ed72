"""Holds a charged answer back until the end of a fixed step of time.

Privacy: what happens before the charge is public, so only the time after it can depend on the rows. With a
step, that time shows only which step the work ended in. A failure waits like an answer. An answer is stored
only after the wait, or else asking for it again meanwhile would show when it was ready.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def padded(step: float) -> Iterator[None]:
    """`step` is in seconds. At 0 nothing waits."""
    began = time.monotonic()
    try:
        yield
    except KeyboardInterrupt:
        step = 0
        raise
    finally:
        if step:
            time.sleep(step - (time.monotonic() - began) % step)
