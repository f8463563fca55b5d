"""The method that every benchmark here shares."""

import statistics
import time


def seconds_per_call(run, *args):
    """The median of seven batches of about 30 ms each."""

    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            run(*args)
        return (time.perf_counter() - start) / calls

    calls = max(1, int(0.03 / min(batch(1), batch(3))))
    return statistics.median(batch(calls) for _ in range(7))


def report(name, taut_seconds, peer_seconds, goal=None):
    """Print one row: both times and taut's lead."""
    lead = peer_seconds / taut_seconds
    row = f"{name:<52} taut {taut_seconds * 1e6:>11.2f} us   peer {peer_seconds * 1e6:>11.2f} us {lead:>7.2f}x"
    print(row if goal is None else f"{row}  (goal {goal}x{'' if lead >= goal else ', short'})", flush=True)
    return lead
