"""Which tensor of one file `taut diff` compares with which of the other."""

from collections import Counter
from collections.abc import Sequence

from taut.cli.inputs import Input, matches

Pair = tuple[str | None, str | None]


def pairs_of(a: Input, b: Input, patterns: Sequence[str], prefixes: Sequence[str]) -> list[Pair]:
    """Pairs follow the reference's order, with the other's own last. A pair is kept if a filter takes either name."""
    if a.lone or b.lone:
        a.filter(patterns)
        b.filter(patterns)
        if len(a.names) == len(b.names) == 1:  # whatever they are called
            return [(a.names[0], b.names[0])]
    in_a, in_b = _by_key(a, prefixes), _by_key(b, prefixes)
    if (a.picked is not None and in_a.keys() <= in_b.keys()) or (b.picked is not None and in_b.keys() <= in_a.keys()):
        return [(name, in_b[key]) for key, name in in_a.items() if key in in_b]
    partners = _ports(a, b)
    taken = set(partners.values())
    partners |= {
        x: y for key, x in in_a.items() if x not in partners and (y := in_b.get(key)) is not None and y not in taken
    }
    taken = set(partners.values())
    pairs: list[Pair] = [(name, partners.get(name)) for name in in_a.values()]
    pairs += [(None, name) for name in in_b.values() if name not in taken]
    return [pair for pair in pairs if any(name is not None and matches(name, patterns) for name in pair)]


def _by_key(file: Input, prefixes: Sequence[str]) -> dict[str, str]:
    """The names, under what is left of them without the prefixes."""
    file.sort()
    names: dict[str, str] = {}
    for name in (*file.names, *file.unreadable):
        key = name
        while prefix := next((prefix for prefix in prefixes if prefix and key.startswith(prefix)), ""):
            key = key.removeprefix(prefix)
        file.require(key not in names, f"{names.get(key)!r} and {name!r} are one name without the prefix", like=key)
        names[key] = name
    return names


def _ports(a: Input, b: Input) -> dict[str, str]:
    """The inputs and the outputs of two dumps, by position, since a model and its twin name them differently."""
    partners: dict[str, str] = {}
    for role in ("inputs", "outputs"):
        partners |= zip(a.ports(role), b.ports(role), strict=False)
    return partners


def shared_prefix(pairs: Sequence[Pair]) -> str | None:
    """The first part of names, such as "module.", that keeps the most of them from their partners."""
    sides = [{x for x, y in pairs if x and y is None}, {y for x, y in pairs if y and x is None}]
    parts = ((name.partition("."), others) for names, others in (sides, sides[::-1]) for name in sorted(names))
    prefixes = Counter(first + dot for (first, dot, rest), others in parts if rest in others)
    return max(prefixes, key=prefixes.__getitem__, default=None)
