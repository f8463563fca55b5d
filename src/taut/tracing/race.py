"""Chooses between a fused and a plain run by timing calls that are made anyway. No body is run twice for one call."""

from dataclasses import dataclass, field

_WARM_CALLS, _WARM_SECONDS = 24, 0.02  # the runtime compiles its call path and its workers on the way
_SAMPLES = 3
_CLEAR_LEAD = 2.0
_PATIENCE = 30  # plain calls' worth of time that a chosen fused run may lose before it is dropped


@dataclass
class Race:
    """Fused calls go first. They win outright by beating `floor`, a time that NumPy could not beat."""

    floor: float = 0.0
    fused: list[float] = field(default_factory=list)
    plain: list[float] = field(default_factory=list)
    fused_wins: bool | None = None
    _lost: float = 0.0

    @property
    def wants_fused(self) -> bool:
        if self.fused_wins is not None:
            return self.fused_wins
        return len(self.fused) < 2 or (len(self.fused) < _WARM_CALLS and sum(self.fused[1:]) < _WARM_SECONDS)

    def ran_fused(self, seconds: float) -> None:
        if self.fused_wins is None:
            self.fused.append(seconds)
            self.fused_wins = True if seconds < self.floor else None
        elif self.plain:  # its time can depend on the data; one pause of the process must not count for much
            self._lost = max(0.0, self._lost + min(seconds / min(self.plain) - 1, 2))
            self.fused_wins = self._lost < _PATIENCE

    def ran_plain(self, seconds: float) -> None:
        self.plain.append(seconds)
        fused, plain = min(self.fused[-_SAMPLES:]), min(self.plain)
        if len(self.plain) >= _SAMPLES or (len(self.plain) > 1 and plain > _CLEAR_LEAD * fused):
            self.fused_wins = fused < plain

    def __str__(self) -> str:
        return f"NumPy took {min(self.plain) * 1e6:.1f} us and the fused run {min(self.fused[-_SAMPLES:]) * 1e6:.1f} us"
