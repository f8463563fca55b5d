"""Random loops over lists, dicts and sets. TAUT_PROGRAMS=first:last runs other seeds."""

import contextlib
import copy
import heapq
import os
import random
import re

import pytest

import taut

PHRASES = {
    "counter": ["i", "i", "j"],
    "int": ["<counter>", "<counter>", "c", "1", "2", "(<int> + <int>)", "(<int> - <int>)", "(<int> % 4)", "len(<list>)",
            "len(d)", "len(s)", "p[<index>]", "<list>.count(<num>)", "((<int> * 0x9E3779B97F4A7C1) & 15)"],
    "index": ["<counter>", "<counter>", "0", "-1", "-1 - <counter>", "<int> % 3", "<int>"],
    "num": ["t", "<int>", "0.5", "<list>[<index>]", "<list>[<index>]", "(<num> + <num>)", "(<num> / 2)", "d[<key>]",
            "d.get(<key>, 0)", "pairs[<index>][1]", "max(<num>, <num>)", "max(<list>)", "<list>.pop()"],
    "key": ["<int>", "<int> % 3", "1", "(<int>, 1)", "<num>"],
    "list": ["a", "a", "b", "own", "own", "row", "g[<index>]", "g[<index>]", "e[<int> % 3]"],
    "slice": [":<index>", "<index>:", "::-1", "<index>::2", ":"],
    "test": ["<num> < <num>", "<key> in d", "<key> not in s", "<num> in <list>", "<list>", "<counter> % 2", "s"],
    "loop": ["j in range(3)", "j in range(len(<list>) % 9)", "j, t in enumerate(<list>)", "t in reversed(<list>)",
             "j, (t, c) in enumerate(pairs)", "row in g", "t, j in zip(<list>, p)", "t in <list>[<slice>]"],
    "line": ["t = <num>", "t += <num>", "c = <int>", "<list>[<index>] = <num>", "<list>[<index>] += <num>",
             "a[<index>], <list>[<index>] = <num>, <num>", "if len(<=list>) < 99: <=list>.append(<num>)",
             "if <=list>: t = <=list>.pop()", "d[<key>] = <num>", "d[<=key>] = d.get(<=key>, 0) + 1", "s.add(<key>)",
             "if <=key> in d: t = d.pop(<=key>)", "s.discard(<key>)", "row = <list>", "g[<index>] = <list>",
             "pairs[<index>] = <num>, <int>", "t, c = pairs[<index>]", "own = <list>[<slice>]", "<list>.reverse()",
             "if len(<=list>) < 99: <=list>.insert(<index>, <num>)", "t = <list>.pop(<index>)", "<list>.sort()",
             "own = (own + <list>)[:9]", "<=list>[<=slice>] = <=list>[<=slice>][::-1]", "if <test>: <line>",
             "if <test>: break", "if <test>: continue", "e[<int> % 3] = <list>", "a, b = b, a", "own = [t] * 9",
             "heapq.heappush(<list>, <num>)", "t = heapq.heappop(<list>)", "t, c = <list>[i : i + 2]"],
}  # fmt: skip


def expanded(text, choose, depth=0):
    """`<=sort>` is the same phrase throughout a line. The first phrases of a sort end the expansion."""
    chosen = {}

    def phrase(match):
        options = PHRASES[match[2]]
        fresh = expanded(choose.choice(options if depth < 3 else options[:2]), choose, depth + 1)
        return chosen.setdefault(match[2], fresh) if match[1] else fresh

    return re.sub(r"<(=?)(\w+)>", phrase, text)


def source_of(choose):
    lines = [
        "def f(a, b, p, g, pairs, d, e, s):",
        " t, c, j, own, row = 0.5, 1, 0, [1.5] * 9, b",
        " for i in range(7):",
    ]
    for _ in range(choose.randint(1, 3)):
        lines += ["  for <loop>:", "   <line>"] if choose.random() < 0.25 else ["  <line>"]
    return "\n".join(expanded(line, choose) for line in lines) + "\n return t, c, own, row, row is b"


def arguments(choose):
    def numbers(count):
        found = [choose.randint(-8, 8) / 2 for _ in range(count)]
        found[count // 2] = choose.choice([1.0] * 5 + [1, True, None])
        return found

    a, b, g = numbers(choose.choice([8, 20, 70])), numbers(9), [numbers(9) for _ in range(choose.choice([7, 10]))]
    b = choose.choice([b, b, a, g[1]])
    d = dict(enumerate(numbers(12)))
    e = {0: numbers(9), 1: choose.choice([a, g[0], numbers(9)]), 2: numbers(9)}
    return (
        a,
        b,
        [choose.randint(-2, 6) for _ in range(12)],
        g,
        list(zip(numbers(10), range(10), strict=True)),
        d,
        e,
        {1},
    )


def outcome(function, args):
    try:
        return repr((function(*args), args))
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return repr((error, args))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("TAUT_PROGRAMS", "0:16").split(":"))))
def test_a_random_loop_over_containers(seed):
    choose, names = random.Random(seed), {}
    while not names:
        source = source_of(choose)
        with contextlib.suppress(SyntaxError):
            exec(source, {"heapq": heapq}, names)
    fused = taut.fuse(names["f"])
    for args in (arguments(choose) for _ in range(2)):
        assert outcome(fused, copy.deepcopy(args)) == outcome(names["f"], args), source
