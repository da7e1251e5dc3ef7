import time


def until(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return result
