"""When tracing and fused runs are worth their time, judged from calls that are made anyway. No body runs twice."""

from dataclasses import dataclass, field
from time import perf_counter

# The runtime compiles its workers during the first calls.
_WARM_CALLS, _WARM_LONG_CALLS, _WARM_SECONDS = 24, 5, 0.02
_EARLY_CALLS, _HOPELESS = 3, 5
_CLEAR_LEAD = 1.5
_ROUNDS, _ROUND_SECONDS = 12, 0.2  # of a close race
_PATIENCE = 30  # plain calls' worth of time that a chosen fused run may lose before it is dropped
_FREE_TRACES, _FREE_TRACES_A_SECOND = 16, 2
_OPERATION_SECONDS, _BYTE_SECONDS = 3e-7, 3e-11
_HUGE_BYTES = 1 << 28


@dataclass(slots=True)
class Work:
    """What NumPy would do for the operations that a trace has put off."""

    operations: int = 0
    elements: int = 0
    size: int = 0  # of all their results, in bytes
    largest: int = 0
    is_wasteful: bool = False  # kernels compute elements that a mask lets NumPy skip

    def add(self, elements: int, itemsize: int) -> None:
        self.operations += 1
        self.elements += elements
        self.size += elements * itemsize
        self.largest = max(self.largest, elements * itemsize)

    @property
    def floor(self) -> float:
        """A time in seconds that NumPy is not going to beat."""
        return self.operations * _OPERATION_SECONDS + (0 if self.is_wasteful else self.size * _BYTE_SECONDS)

    def outgrows(self, input_elements: int) -> bool:
        """Whether NumPy would need a huge temporary that fusion avoids, so that even trying it could exhaust memory."""
        return self.largest > max(_HUGE_BYTES, 16 * input_elements)


@dataclass
class Race:
    """Fused calls go first, and win at once by beating `floor`, which NumPy cannot. Then the two take turns."""

    floor: float = 0.0
    reruns: bool = False  # a re-run can be many times slower than NumPy, so it is checked while it warms up
    fused_wins: bool | None = None
    _warming: list[float] = field(default_factory=list)
    _fused: list[float] = field(default_factory=list)
    _plain: list[float] = field(default_factory=list)
    _lost: float = 0.0

    @property
    def wants_fused(self) -> bool:
        if self.fused_wins is not None:
            return self.fused_wins
        checks_early = self.reruns and len(self._warming) == _EARLY_CALLS and not self._plain
        return len(self._fused) <= len(self._plain) and not checks_early

    @property
    def needs_call_path(self) -> bool:
        """Whether calls that are short enough for Python's share of them to decide the race are about to be timed."""
        return len(self._warming) == _WARM_CALLS and not self._fused

    def ran_fused(self, seconds: float) -> None:
        if self.fused_wins is not None:
            if self._plain:  # its time can depend on the data, but one pause of the process must not count for much
                self._lost = max(0.0, self._lost + min(seconds / min(self._plain) - 1, 2))
                self.fused_wins = self._lost < _PATIENCE
        elif seconds < self.floor:
            self.fused_wins = True
        elif len(self._warming) < (_WARM_CALLS if sum(self._warming[1:]) < _WARM_SECONDS else _WARM_LONG_CALLS):
            self._warming.append(seconds)
        else:
            self._fused.append(seconds)

    def ran_plain(self, seconds: float) -> None:
        self._plain.append(seconds)
        if not self._fused:
            if min(self._warming) > _HOPELESS * seconds:
                self._fused, self.fused_wins = self._warming, False
            return
        fused, plain, rounds = min(self._fused), min(self._plain), len(self._plain)
        is_clear = rounds >= 3 or (rounds == 2 and plain > fused)
        is_long = rounds >= _ROUNDS or (rounds >= 3 and sum(self._plain) > _ROUND_SECONDS)
        if is_long or (is_clear and max(fused, plain) > _CLEAR_LEAD * min(fused, plain)):
            self.fused_wins = fused < plain

    def __str__(self) -> str:
        return f"NumPy took {min(self._plain) * 1e6:.1f} us and the fused run {min(self._fused) * 1e6:.1f} us"


class Allowance:
    """A few traces are free. After those, each has to be earned by as much time spent in NumPy for want of it."""

    def __init__(self) -> None:
        self._free, self._refilled = float(_FREE_TRACES), perf_counter()
        self._trace_seconds = float("inf")
        self._seconds_per_element = 0.0

    def grants(self, elements: int, waited: float, earlier_traces: int) -> bool:
        """The price doubles with each earlier trace of the same shapes, whose guards must have missed since."""
        if waited >= self._trace_seconds * 2 ** min(earlier_traces, 16):
            return True
        if elements * self._seconds_per_element > 2 * self._trace_seconds:
            return True
        now = perf_counter()
        self._free = min(_FREE_TRACES, self._free + (now - self._refilled) * _FREE_TRACES_A_SECOND)
        self._refilled = now
        if self._free < 1:
            return False
        self._free -= 1
        return True

    def traced(self, seconds: float) -> None:
        self._trace_seconds = min(self._trace_seconds, seconds)

    def ran_plain(self, elements: int, seconds: float) -> None:
        if elements > 1000:
            self._seconds_per_element = seconds / elements
