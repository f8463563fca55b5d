"""How much of a function would compile, from `taut.explain` on the arguments of a real call.

A line that uses what CPython computes, such as an array from `np.load`, is deferred: it can be judged only by a second
reading, which starts there with the real variables.
"""

import linecache
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Line = tuple[str, int]

SENT_BY_VALUE = "<dynamic-code>"  # the file that cloudpickle gives a script's functions, in joblib's workers


class Finding(NamedTuple):
    kind: str  # as a step of `explain` has it, or "deferred"
    line: Line | None
    reason: str


class Verdict(NamedTuple):
    """One reading. It holds no argument, so the program's objects live no longer than they would."""

    mode: str | None = None  # as `explain` has it, or None if the function was not read
    lines: frozenset[Line] = frozenset()  # those that were read
    findings: Sequence[Finding] = ()


class Verdicts:
    """The readings so far, each of which may settle lines that another has deferred."""

    def __init__(self) -> None:
        self._settling: dict[Line, Verdict] = {}
        self.script = SENT_BY_VALUE

    def file_of(self, name: str) -> str:
        return self.script if name == SENT_BY_VALUE else name

    def add(self, verdict: Verdict) -> Verdict:
        if verdict.mode in ("replay", "re-run"):
            for line in verdict.lines - _lines(verdict.findings, "deferred"):
                self._settling.setdefault(line, verdict)
        return verdict

    def unsettled(self, verdict: Verdict) -> set[Line]:
        return {line for line in _lines(verdict.findings, "deferred") if line not in self._settling}

    def _settled(self, verdict: Verdict) -> list[Finding]:
        findings, done = list(verdict.findings), set[Line]()
        while lines := (_lines(findings, "deferred") & self._settling.keys()) - done:
            done.add(line := min(lines))
            findings += [finding for finding in self._settling[line].findings if finding not in findings]
        known = done | _lines(findings, "python")
        return [finding for finding in findings if finding.kind != "deferred" or finding.line not in known]

    def report(self, verdict: Verdict) -> dict[str, Any]:
        findings = sorted(self._settled(verdict), key=lambda x: (x.line not in verdict.lines, x.line or ("", 0)))
        left = _lines(findings, "python") | _lines(findings, "deferred")
        lines = verdict.lines if verdict.mode == "numpy" else verdict.lines | left
        counts = {
            "lines": len(lines),
            "compiled_lines": 0 if verdict.mode == "numpy" else len(lines - left),
            "kernels": sum(finding.kind == "kernel" for finding in findings),
        }
        return {
            "mode": verdict.mode,
            **(counts if verdict.mode else dict.fromkeys(counts)),
            "python": [self._place(finding) for finding in findings if finding.kind in ("python", "deferred")],
            "library": [self._place(finding) for finding in dict.fromkeys(findings) if finding.kind == "library"],
        }

    def _place(self, finding: Finding) -> dict[str, Any]:
        file, line = (self.file_of(finding.line[0]), finding.line[1]) if finding.line else (None, None)
        source = linecache.getline(file, line).strip() if file and line else None
        return {"file": file, "line": line, "source": source, "reason": finding.reason}


def _lines(findings: Iterable[Finding], kind: str) -> set[Line]:
    return {finding.line for finding in findings if finding.kind == kind and finding.line}
