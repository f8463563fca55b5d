"""Random functions of a matrix, with branches, loops, views and lists, on values small enough to be exact."""

import random
import re

import numpy as np

PHRASES = {
    "int": ["k", "j", "len(w)", "len(keep)", "int(<vec>.sum()) % 5", "(<int> + 1) % 4", "a.shape[1]", "min(k, j)", "2"],
    "row": ["0", "-1", "<int> % len(a)", "-1 - <int> % len(a)", "v.argmax()"],
    "column": ["0", "-1", "<int> % a.shape[1]"],
    "part": [":", "1:", ":-1", "::2", "::-1", "<int>:", ":<int>", "1:<int>", "<int>::-2", "-<int>:"],
    "num": ["s", "v[<row>]", "<mat>[<row>, <column>]", "<vec>.sum() % 7", "max(s, v[<row>])", "(<num> - <num>)"],
    "full": ["v", "u", "<mat>[:, <column>]", "v[::-1]", "<mat>.max(axis=1)", "(<full> + <num>) % 5", "np.sort(u)"],
    "vec": [
        "w", "<full>", "w[<part>]", "<full>[<full> > 1]", "<mat>[<row>, <part>]", "<mat>[<part>, <part>].flatten()",
        "w[w != <num>]", "np.concatenate([w[:3], <vec>])", "v[np.where(<full> < 2)[0]]", "a[a > <num>]",
        "a.T[<column>]", "w", "np.unique(<vec>)", "a[<full> > 0, <column>]", "a[:, a[0] > 0].sum(axis=0)",
    ],
    "mat": ["a", "a", "b", "a[::-1]", "(b + <num>) % 6", "b[:, ::-1]", "(a.T + 1).T"],
    "test": [
        "<num> > 1", "<int> % 2", "len(<vec>) > 2", "(<vec> > 3).any()", "<test> and <test>", "<test> or <test>",
        "not <test>", "len(a) > a.shape[1]", "w.size and w[0] > w[-1]", "keep and keep[-1] > 1",
    ],
    "simple": [
        "k = <int>", "j, k = k, j", "j += 1", "s = <num> % 9", "w = <vec>.copy()", "w = <vec> + 1", "v = <full> * 1",
        "u, v = v, u", "a, b = b, a", "b = <mat> % 4", "v[<row>] = <num>", "a[<row>, <column>] = <num>", "w = w[1:]",
        "a[<row>] = <mat>[<row>]", "b[:, <column>] = <full>", "a[<part>, <part>] = <num>", "u[<part>] += 1", "w -= 1",
        "a[1:] = a[:-1]", "v[<full> > 2] = <num>", "keep.append(<int>)", "a.T[<column>, <part>] -= 1", "w = w[::-1]",
        "v[np.argsort(u, kind='stable')[:2]] = <num>", "s = s if <test> else <num> % 5", "b[<full> > 1] = 0",
        "rows.append(<mat>[<row>] * 1)", "t = t + <mat>[<row>]", "t = <num>", "a[<row>] = t", "keep = keep[-3:]",
        "keep.extend(np.where(<vec> > 2)[0][:2].tolist())", "b = (<mat> - t) % 5", "w = <mat>.T.reshape(-1)[:6] + 0",
    ],
    "loop": ["for i in range(<int>):", "for s in <vec>[:5] * 1:", "for j in range(len(a) - 1, 0, -2):"],
}  # fmt: skip
START = (
    "b, v, u, w = a + 1, a[:, 0] * 1, a[:, -1] * 1, a[0] * 1",
    "k, j, s, t, keep, rows = 0, 1, a[0, 0], 0, [3], [w * 1]",
)
RESULT = "return a, b, v, u, w, k, j, s, np.array(keep), np.stack(rows)"


class RandomFunction:
    def __init__(self, seed):
        self.choose, self.loops = random.Random(seed), 0
        self.source = "\n    ".join(["def f(a):", *START, *self.block(0, False, 4), RESULT])
        exec(self.source, scope := {"np": np})
        self.function = scope["f"]

    def phrase(self, sort, depth=0):
        options = [x for x in PHRASES[sort] if depth < 3 or f"<{sort}>" not in x]
        options = [x for x in options if depth < 3 or not re.search(r"<\w+>", x)] or options
        return re.sub(r"<(\w+)>", lambda found: self.inner(found[1], depth + 1), self.choose.choice(options))

    def inner(self, sort, depth):
        return self.phrase(sort, depth) if sort == "part" else f"({self.phrase(sort, depth)})"

    def block(self, depth, in_loop, most=3):
        return [line for _ in range(self.choose.randint(1, most)) for line in self.statement(depth, in_loop)]

    def nested(self, head, depth, in_loop, first=()):
        return [head, *(f"    {line}" for line in (*first, *self.block(depth + 1, in_loop)))]

    def statement(self, depth, in_loop):
        kind = self.choose.random() * (1 + depth)
        if kind < 0.25:
            lines = self.nested(f"if {self.phrase('test')}:", depth, in_loop)
            return lines + (self.nested("else:", depth, in_loop) if kind < 0.12 else [])
        if kind < 0.5:
            lines = self.nested(self.phrase("loop"), depth, True)
            return lines + (self.nested("else:", depth, in_loop) if kind < 0.3 else [])
        if kind < 0.6:
            self.loops += 1
            count = f"n{self.loops}"
            head = f"while {count} < 4 and ({self.phrase('test')}):"
            return [f"{count} = 0", *self.nested(head, depth, True, [f"{count} += 1"])]
        if kind < 0.9 and depth:
            jump = self.choose.choice(["break", "continue"] * 2 * in_loop + [RESULT])
            return [f"if {self.phrase('test')}:", f"    {jump}"]
        return [self.phrase("simple")]
