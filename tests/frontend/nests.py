"""Random nests of loops over elements, most of whose iterations are independent, and the arguments to try them on."""

import random
import re
import textwrap

import numpy as np

PRELUDE = "import math\nimport numpy as np\n"
PHRASES = {
    "outer": ["range(n)"] * 4 + ["range(1, n - 1)", "range(n - 1, -1, -1)", "range(0, n, 2)", "range(p[0], n)"],
    "inner": ["range(n)", "range(3)", "range(4)", "range(i)", "range(i, n)", "range(p[i] % 5)", "range(1, n - 1)",
        "range(i + 1, n)", "range(i % 2, n - 1, 2)"],
    "index": ["<counter>"] * 8 + ["<counter> - 1", "(<counter> + 1) % n", "p[<counter>]", "n - 1 - <counter>", "0",
        "-1", "min(<counter> + 1, n - 1)", "<counter> // 2", "m % n", "<counter> + 1"],
    "own": ["i"] * 12 + ["i - 1", "n - 1 - i", "p[i]", "0", "i // 2"],
    "integer": ["<counter>", "m", "2", "p[<index>]", "int(p[<index>])", "(<integer> + <integer>)", "(<integer> * 3)",
        "(<integer> // 2)", "(<integer> % 5)", "int(<real>)", "(m // (<integer> - 3))", "max(<integer>, 1)",
        "np.gcd(<integer>, 12)"],
    "real": ["x[<index>]"] * 3 + ["A[<index>, <index>]", "t", "t", "u", "0.5", "s", "(<real> + <real>)",
        "(<real> * <real>)", "(<real> - <integer>)", "(<real> / <real>)", "abs(<real>)", "math.sqrt(abs(<real>))",
        "math.sqrt(<real> + 3)", "max(<real>, <real>)", "(<real> if <test> else <real>)", "math.sin(<real>)",
        "float(<real>) ** 2", "y[<own>]", "P[<index>, <small>]", "w[<small>]", "B[<own>, <counter>]",
        "abs(complex(<real>, 1) * 2)", "Q[<own>, <small>]", "np.median(x[: <counter> + 1])", "np.sort(A[<index>])[3]",
        "(1 / (s - 1))", "x[p[i] + 1]", "B[<counter>, <own>]", "z[<own>].imag"],
    "small": ["0", "1", "2", "<counter> % 3"],
    "test": ["<real> > <real>", "<real> > 0", "<integer> % 2", "<integer> < <integer>", "<test> and <test>", "s > 1",
        "<test> or <test>", "<counter> != <counter>", "<real> > 2.8", "0 < <counter> < n - 1", "<counter> == 0",
        "1 <= <integer> <= <counter> != n - 1"],
    "simple": ["t = <real>", "t += <real>", "u = <real>", "t, u = u, <real>", "m = <integer>", "m += 1",
        "y[<own>] = <real>", "y[<own>] += <real>", "B[<own>, <counter>] = <real>", "B[<counter>, <own>] += <real>",
        "q[<own>] = <integer>", "Q[<own>, <small>] += <real>", "w[<small>] = <real>", "w[:] = P[<index>] * <real>",
        "c += 1", "Q[<own>] += P[<index>] - P[<index>]", "v = P[<index>] - P[<index>]\nt = v[0] + v.max()",
        "B[<counter>, <counter>] = B[<counter>, <counter>] = <real>", "B[i, i + 1 :] = B[i + 1 :, i] = <real>",
        "R[<own>, <counter>] = <real>", "R[<counter>, <own>] += R[<own>, <counter>]", "z[<own>] = z[<own>] * 1j + t",
        "R[<own>, e % n] = <real>\ne += 1", "flat[e] = <real>\ne += 1", "flat[e] = t\ne += <small>", "e -= 2",
        "assert <integer> != 41", "v = np.zeros(3)\nv[<small>] = <real>\nu = v[<small>]"],
    "carrying": ["if total > x[i]:\n    total -= <real>\nelse:\n    total += x[i]\nq[i] = total > x[i]",
        "total += <real>", "y[p[i] // 2] += <real>", "if <test>:\n    Q[0, <small>] -= <real>",
        "if <test>:\n    for h in range(3):\n        w[h] = P[i, h] * t\n        Q[1, h] += w[0] * w[h]",
        "total = max(total, <real>)", "c += <integer> % 3", "if <test>:\n    c += 1",
        "u = <real>\nif u > total:\n    total, c = u, <counter>", "last = <real>", "total = total / 2 + <real>",
        "for h in range(p[i] % 3):\n    c += p[h]", "for h in range(i - 20):\n    last = 1.0\n    c += x[h] > 0"],
}  # fmt: skip
LEAVES = {"index": "<counter>", "integer": "<counter>", "real": "x[<counter>]", "test": "x[<counter>] > 0"}


class Nest:
    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.counters = ["i"]
        self.is_flat, banned = seed % 4 == 1, r"\bw\[|\bv\b|Q.<own>. " if seed % 2 else "^$"
        allowed = {sort: [x for x in phrases if not re.search(banned, x)] for sort, phrases in PHRASES.items()}
        self.phrases = {sort: choose.sample(x, max(2, len(x) // 2)) for sort, x in allowed.items()}
        starts = ["t = x[i]", "u = 1.0", "m = i", "w[:] = 1"][: 4 - seed % 2]
        body = [line for line in starts if choose.random() < 0.95] + self.lines(0)
        body += [self.expand("<carrying>")] * self.is_flat
        body += [self.expand(choose.choice(["y[i] = t", "q[i] = m", "y[i] += u", "<carrying>", "<carrying>"]))]
        self.finish(f"for i in {self.expand('<outer>')}:\n" + textwrap.indent("\n".join(body), "    "))

    def finish(self, loop):
        choose = self.choose
        if choose.random() < 0.3:
            loop = "for _ in range(2):\n" + textwrap.indent(loop, "    ")
        if choose.random() < 0.3:  # so that what an exception leaves in the function's own arrays shows
            loop = f"try:\n{textwrap.indent(loop, '    ')}\nexcept (ArithmeticError, IndexError, ValueError):\n    pass"
        result = ", ".join(name for name in ("total", "c", "last", "t", "m", "w", "e") if choose.random() < 0.6)
        lines = [
            "n, t, u, m, c, total, last, w = len(x), 0.0, 0.0, 0, 0, 0.0, 0.0, np.zeros(3)",
            "R, flat, z, e = np.zeros((n, n)), np.zeros(n * n), x + 1j, 0",
            loop,
            f"return R, flat, z, {result}",
        ]
        self.source = PRELUDE + "def f(x, y, A, B, P, Q, p, q, s):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
        self.dtype, self.order = choose.choice(["f8", "f8", "f4"]), choose.choice("CCF")

    def expand(self, text, depth=0):
        def phrase(word):
            if word[1] == "counter":
                return self.choose.choice(self.counters)
            is_leaf = word[1] in LEAVES and self.choose.random() < depth / 4
            return self.expand(LEAVES[word[1]] if is_leaf else self.choose.choice(self.phrases[word[1]]), depth + 1)

        return re.sub(r"<([a-z]+)>", phrase, text)

    def block(self, depth, counter=None):
        outer, self.counters = self.counters, self.counters + [counter] * bool(counter)
        text = textwrap.indent("\n".join(self.lines(depth + 1)), "    ")
        self.counters = outer
        return text

    def lines(self, depth):
        return [self.statement(depth) for _ in range(self.choose.choice([1, 2, 2, 3]))]

    def statement(self, depth):
        choose, name = self.choose, "jkl"[len(self.counters) - 1]
        weights = {"simple": 3 + 3 * depth, "carrying": 0.4, "leave": 1.5 if len(self.counters) > 1 else 0.4}
        weights |= {"if": 2} if depth < 3 else {}
        weights |= {"for": 2, "while": 1} if len(self.counters) < 3 and depth < 3 and not self.is_flat else {}
        (kind,) = choose.choices(list(weights), list(weights.values()))
        if kind in ("simple", "carrying"):
            return self.expand(f"<{kind}>")
        if kind == "leave":
            way = choose.choice(["continue", "break"] if len(self.counters) > 1 else ["continue"])
            return self.expand(f"if <test>:\n    t = <real>\n    {way}")
        heads = {
            "if": "if <test>:",
            "for": f"for {name} in <inner>:",
            "while": f"{name} = -1\nwhile {name} < <integer> % 7 and {name} < 5:\n    {name} += 1",
        }
        text = f"{self.expand(heads[kind])}\n{self.block(depth, None if kind == 'if' else name)}"
        return f"{text}\nelse:\n{self.block(depth)}" if choose.random() < (0.5 if kind == "if" else 0.15) else text

    def arguments(self, n, seed):
        rng = np.random.default_rng(seed)
        shapes = n, n, (n, n), (n, n), (n, 3), (n, 3)
        arrays = [np.array(rng.uniform(-3, 3, shape), self.dtype, order=self.order) for shape in shapes]
        return *arrays, rng.integers(0, n, n), np.zeros(n, int), float(seed % 3)


class Table(Nest):
    """A nest in which each cell needs some of its neighbours, as in a dynamic program."""

    PHRASES = PHRASES | {
        "outer": ["range(2, n - 2)", "range(2, n - 2)", "range(2, n - 2)", "range(n - 3, 1, -1)", "range(2, n - 2, 2)",
            "range(1, n)"],
        "inner": ["range(2, n - 2)", "range(2, n - 2)", "range(2, n - 2)", "range(2, n - 2)", "range(n - 3, 1, -1)",
            "range(max(2, i - 5), min(n - 2, i + 7))", "range(2, i)", "range(i, n - 2)", "range(2, n - 2, 2)",
            "range(1, n)", "range(max(2, 20 - i), n - 2)", "range(2 + i % 3, n - 2)",
            "range(2, min(n - 2, int(s) * 9))"],
        "step": ["", "", "", " - 1", " - 1", " + 1", " - 2", " + 2"],
        "cell": ["B[i<step>, j<step>]", "B[i<step>, j<step>]", "B[i<step>, j<step>]", "B[i<step>, j<step>]",
            "B[i<step>, j<step>]", "R[i<step>, j<step>]", "y[j<step>]", "B[i, j - 1]", "B[j, i]", "x[j]", "x[i]",
            "B[i<step>, 0]", "B[i<step>, -1]", "q[j<step>]", "z[j<step>].real", "A[i, p[j]]"],
        "real": ["<cell>", "<cell>", "<cell>", "<cell>", "t", "u", "i - j", "(<real> + <real>) / 2",
            "min(<cell>, <real>, <cell>)", "math.sin(<real>)", "(<real> if <test> else <real>)",
            "math.sqrt(<cell> + 2.99)", "((P[i] - P[j]) ** 2).max()", "max(0, <real>)", "float(<cell>) / (j - 7 * s)",
            "w[<small>]"],
        "test": ["<real> > <real>", "<cell> > 0", "p[i] == p[j]", "(i + j) % 3", "s > 1"],
        "simple": ["B[i, j] = <real>", "B[i, j] -= <real>", "R[i, j] = <real>", "y[j] = <real>", "t = <real>", "u = t",
            "t, y[j] = y[j], <real>", "B[i, j<step>] = <real>", "q[j] = q[j - 1] % 7 + p[i]",
            "z[j] = z[j - 1] * 0.5j + <cell>", "last = <real>", "m += 1",
            "for h in range(3):\n    u += P[i, h] * P[j, h]", "while u > 1:\n    u = u / 2 if u < 99 else 0.0",
            "total = max(total, <real>)", "c += <cell> > 0", "total += <real>",
            "if <cell> > total:\n    total, c = t, j"],
        "edge": ["B[i, 0] = t", "B[i, 1] = B[i - 1, 1] + 1", "B[i, -1] = B[i, -3]", "y[1] = i", "t, y[1] = y[1], u",
            "pass", "y[-2] = y[-3]", "q[i] = m", "u = B[i - 1, -3]", "t = B[i + 1, 2]", "Q[i] = P[i] * t",
            "R[i, :2] = u"],
        "ending": ["total += t", "last = u", "c += m", "total = max(total, B[i, n // 2])", "<edge>", "<edge>", "pass"],
    }  # fmt: skip

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.counters, self.is_flat = ["i", "j"], True
        self.phrases = {sort: choose.sample(x, max(2, len(x) // 2)) for sort, x in self.PHRASES.items()}
        cell = [
            choose.choice(
                ["B[i, j] = (B[i, j - 1] + <real>) / 2", "y[j] = y[j - 1] / 2 + <real>", "t = t / 2 + <real>"]
            )
        ]
        for _ in range(choose.randrange(3)):
            line = choose.choice(["<simple>", "<simple>", "if <test>:\n@", "if <test>:\n    continue"])
            cell.insert(
                choose.randint(0, len(cell)), line.replace("@", textwrap.indent(self.expand("<simple>"), "    "))
            )
        row = ["t, u, m = x[i], 1.0, i", *["<edge>"] * choose.randrange(2), "for j in <inner>:"]
        row += [textwrap.indent(self.expand("\n".join(cell)), "    "), *["<ending>"] * choose.randrange(3)]
        self.finish(self.expand("for i in <outer>:\n" + textwrap.indent("\n".join(row), "    ")))
