"""What random programs with loops are made of. A word in angle brackets stands for any phrase of that sort.

The first phrases of a sort are plain, and end the expansion. Vectors have `n` elements, and matrices `n` by `n`.
"""

PLAIN = {
    "int": ["<counter>", "<counter>", "<small>", "k", "c", "m", "n"],
    "num": ["s", "t", "u", "<real>", "<int>", "<vector>[<index>]", "<vector>[<index>]", "<matrix>[<index>, <index>]"],
    "index": ["<counter>", "<counter>", "<counter>", "<counter>", "0", "-1"],
    "bound": ["<counter>", "<counter> + 1", "k", "1", "-1", "n // 2"],
    "vec": ["<vector>"],
    "part": ["<vector>[<slice>]"],
    "mat": ["<matrix>"],
    "test": ["<num> <compare> <num>", "<int> <compare> <int>"],
    "any": ["<num>", "<vector>", "None", "best"],
    "items": ["range(n)", "range(<few>)"],
}
WORDS = {
    "small": ["0", "1", "1", "2", "2", "3", "-1", "-2", "5"],
    "few": ["2", "3", "4", "k", "k + 1", "7"],
    "real": ["0.5", "1.0", "2.0", "-1.5", "0.0", "0.25", "3.0", "0.1"],
    "large": ["2**62", "2**63 - 1", "(-2**63)", "2**31", "(2**53 + 1)", "2**64", "3037000500", "255", "(-2**31)"],
    "odd": ["math.inf", "(-np.inf)", "math.nan", "(-0.0)", "1e308", "1e-320", "1e39", "True", "False", "16777217.0"],
    "vector": ["x", "x", "y", "y", "v", "v", "w"],
    "matrix": ["A", "A", "B"],
    "number": ["s", "t", "t", "u"],
    "integer": ["c", "c", "m"],
    "compare": ["<", "<", ">", ">", "<=", ">=", "==", "!="],
    "add": ["+", "-"],
    "operator": ["+", "+", "-", "*"],
    "divide": ["/", "//", "%"],
    "bits": ["&", "|", "^"],
    "extreme": ["min", "max"],
    "kind": ["float32", "float64", "int32", "int64", "uint8", "int8"],
    "math": ["sqrt", "log", "exp", "sin", "acos", "tanh", "fabs", "log1p", "log2", "atan", "cosh", "tan", "expm1"],
    "error": ["IndexError", "ZeroDivisionError", "(ValueError, OverflowError)", "Exception", "Exception"],
    "slice": [
        ":<bound>", "<bound>:", "<bound>:<bound>", "1:", ":-1", "::2", "::-1", "<bound>::-1", "<bound>::2",
        "<counter>:<counter> + 2", "<bound>:<bound>:-2", "::k", "::<counter>",
        "<counter> - 1:<counter> + 2", ":-<counter>",
    ],
}  # fmt: skip
PHRASES = {
    "int": [
        "(<int> <operator> <int>)", "(<int> <operator> <int>)", "(<int> // <int>)", "(<int> % <int>)", "(<int> % 3)",
        "(<int> // 2)", "(<int> <bits> <int>)", "(<int> << <int> % 70)", "(<int> >> <int>)", "(-<int>)", "(~<int>)",
        "abs(<int>)", "<extreme>(<int>, <int>)", "int(<num>)", "round(<num>)", "math.floor(<num>)", "len(<part>)",
        "math.ceil(<num>)", "(<large> <add> <int>)", "(<int> * <large>)", "(<int> if <test> else <int>)", "p[<index>]",
        "int(<test>)", "(<int> + (<test>))", "<vec>.argmax()", "int(np.argmin(<part>))", "(<vec> > <num>).sum()",
        "<matrix>.shape[1]", "<part>.size", "o.count", "len(seen)", "G", "(<int> ** 2)", "(2 ** (<int> % 66))",
        "divmod(<int>, <int>)[<small> % 2]", "np.int64(<int>)", "np.count_nonzero(<part>)", "(<int> or <int>)",
        "(<int> and <int>)", "note(<int>)", "(3, 1, 2)[<int> % 3]", "int(p[<index>])", "len(range(<int>, <int>, 2))",
        "((<int> * 6364136223846793005 + 1) % 2**32)", "math.gcd(<int>, 12)", "(m := <int>)",
        "np.searchsorted(p, <int>)", "((<int> * 0x9E3779B97F4A7C15) % 2**64 >> <int> % 70)",
        "((<int> <operator> <int>) & 2**64 - 1)", "((<int> * <large> <bits> <int>) & <large>)",
    ],
    "num": [
        "(<num> <operator> <num>)", "(<num> <operator> <num>)", "(<num> <operator> <num>)", "(<num> <divide> <num>)",
        "(<num> / 2)", "(<num> % 5)", "(-<num>)", "abs(<num>)", "<extreme>(<num>, <num>)", "float(<num>)", "<odd>",
        "<extreme>(<num>, <num>, <num>)", "(<num> if <test> else <num>)", "math.<math>(<num>)", "np.<kind>(<num>)",
        "math.sqrt(abs(<num>))", "np.sqrt(abs(<num>))", "(<num> ** 2)", "<part>.sum()", "<vec>.sum()", "<mat>.max()",
        "<part>.<extreme>()", "(<vec> @ <vec>)", "(<matrix>[<index>, :<=bound>] @ <matrix>[:<=bound>, <index>])",
        "np.dot(<vector>[<=slice>], <vector>[<=slice>])", "<matrix>[<index>][<index>]", "<vec>[<index>]", "o.value",
        "o.data[<index>]", "d['a']", "d.get('b', <num>)", "q[<int> % 3]", "q[-1]", "note(<num>)", "scaled(<num>)",
        "clamp(<num>, <num>, <num>)", "first_above(<vec>, <num>)", "total(<part>)", "o.advance(<num>)", "o.twice",
        "bump(<vector>, <index>)", "poke(<vector>)", "g(<vector>, <vector>, A, p, <num>, <int>, o, q, d)",
        "sum(<part>)",
        "near(<num>)", "(lambda z: z * t + <num>)(<num>)", "sum(z * <num> for z in <part>)", "(<num> or <num>)",
        "<extreme>(<vector>[h] for h in range(<few>))", "<vector>[<index>].item()", "np.maximum(<num>, <num>)",
        "math.copysign(<num>, <num>)", "math.hypot(<num>, <num>)", "math.fmod(<num>, <num>)", "np.floor(<num>)",
        "math.pow(<num>, <num>)", "(float(<num>) ** <small>)", "np.sign(<num>)", "np.clip(<num>, -1, 2)",
        "(u := <num>)",
        "(<num> if best is None else np.<extreme>(best))", "TABLE[<int> % 3]", "np.trace(<mat>)", "<extreme>(q)",
        "checked(<num>)", "<vector>[<vector> > <num>].sum()", "np.where(<test>, <num>, <num>)[()]", "(<test>)",
        "abs(complex(<int> % 2, 0) * 2)", "<extreme>(<part>)", "<vec>.mean()", "depth(<int> % 4)", "round(<num>, 1)",
    ],
    "index": [
        "<counter> - 1", "<counter> + 1", "-<counter>", "-1 - <counter>", "n - 1 - <counter>", "<int> % n", "<int> % n",
        "p[<counter>]", "<counter> // 2", "2 * <counter>", "<int>", "(<counter> + 1) % n", "<counter> - n",
        "min(<counter> + 1, n - 1)", "max(<counter> - 1, 0)", "<counter> - <counter>",
    ],
    "bound": ["<int>", "n - <counter>", "<counter> - 2", "-<counter>", "n", "p[<index>]", "2 * <counter>", "n + 3",
              "max(<counter> - 2, 0)", "min(<counter> + 3, n)", "16", "<counter> // 2"],
    "vec": [
        "(<vec> <operator> <vec>)", "(<vec> <operator> <num>)", "(<num> <operator> <vec>)", "(<vec> <divide> <num>)",
        "(<vec> % 5)", "(-<vec>)", "<vec>.copy()", "<vec>[::-1]", "<vector>[:]", "<matrix>[<index>]", "np.abs(<vec>)",
        "<matrix>[:, <index>]", "<mat>[<index>, :]", "np.where(<vec> > <num>, <vec>, <num>)", "np.roll(<vec>, <int>)",
        "np.maximum(<vec>, <vec>)", "(<mat> @ <vec>)", "(<vec> @ <mat>)", "<mat>.sum(axis=<small> % 2)", "<vec>[p]",
        "np.zeros(n)", "np.ones_like(<vec>)", "np.full(n, <num>)", "np.arange(n)", "np.cumsum(<vec>)", "np.sort(<vec>)",
        "<vec>.astype(np.<kind>)", "(<vec> if <test> else <vec>)", "o.data", "d['v']", "note(<vec>)", "scaled(<vec>)",
        "np.asarray(<vec>)", "np.clip(<vec>, -3, <num>)", "np.concatenate((<vector>[<=bound>:], <vector>[:<=bound>]))",
        "(<vec> if best is None else <vec> + best)", "np.array([z + <num> for z in <vector>])", "<mat>.max(axis=0)",
        "smoothed(<vector>)", "np.diag(<mat>).copy()", "(<vec> * (<vec> > <num>))",
        "np.add(<vec>, <num>, out=<vector>)",
    ],
    "part": [
        "<vec>", "<vec>[<slice>]", "<matrix>[<index>, <slice>]", "<matrix>[<slice>, <index>]", "<part>[<slice>]",
        "(<part> * <num>)", "<vector>[<vec> > <num>]", "<matrix>[<slice>, <slice>].ravel()", "r", "r",
        "np.diff(<part>)",
        "(<vector>[<=slice>] <operator> <vector>[<=slice>])", "np.array([<num>, <num>])", "np.arange(<int> % 5)",
        "np.append(<part>, <num>)[-6:]", "np.zeros(<few>)", "<part>.copy()", "<part>.astype(np.<kind>)",
        "np.ones(<counter> + 1)", "<part>.astype(complex).real",
    ],
    "mat": [
        "<mat>.T", "(<mat> <operator> <mat>)", "(<mat> <operator> <num>)", "(<mat> <add> <vec>)", "<mat>.copy()",
        "np.outer(<vec>, <vec>)", "(<vec>[:, None] - <vec>)", "(<mat> @ <mat> % 5)", "<matrix>[::-1]", "np.eye(n)",
        "np.zeros((n, n))", "np.roll(<mat>, 1, axis=<small> % 2)", "<matrix>[:, ::-1]", "<mat>[p]", "np.triu(<mat>)",
    ],
    "test": [
        "<num> <compare> <num>", "<int> % 2 == 0", "<counter> == <small>", "<num>", "not <int>", "(<test> and <test>)",
        "(<test> or <test>)", "(not <test>)", "<num> < <num> <= <num>", "best is None", "best is not None", "flag",
        "<vector> is <vector>", "best is <vector>", "(<vec> > <num>).any()", "np.all(<part> < <num>)",
        "math.isnan(<num>)",
        "isinstance(<number>, float)", "type(<number>) is int", "<int> in (1, 3)", "seen", "'b' in d", "note(<test>)",
        "<int> in range(<int>)", "any(z > <num> for z in <part>)", "<vector>.dtype == np.float32", "flag is True",
        "np.array_equal(<vec>, <vec>)", "<num> in q", "np.isfinite(<num>)", "<large> <compare> <num>",
        "o.data is <vector>",
    ],
    "any": ["<vec>", "<part>", "(<num>, <num>)", "<test>", "<mat>", "[<num>, <vector>]", "'text'", "<int>"],
    "items": [
        "range(n)", "range(1, n)", "range(1, n - 1)", "range(n - 1, -1, -1)", "range(0, n, 2)", "range(<counter>)",
        "range(<counter> + 1, n)", "range(<bound>, <bound>)", "range(<bound>, <bound>, <small>)", "range(0, n, k)",
        "range(<int> % 5)", "reversed(range(n))", "reversed(range(<bound>, n, 3))", "range(n - 1, <bound>, -2)", "p",
        "range(len(<part>))", "(0, 1, -1)", "range(<bound>, <bound>, <int>)", "p[<slice>]", "counting(<few>)",
        "np.arange(n)", "range(n)[<slice>]", "np.flatnonzero(<vec> > 0)", "range(-n, 0)",
    ],
    # The name `@` is the loop's counter.
    "loop": [
        "for @ in <items>:", "for @ in <items>:", "for @ in <items>:", "for @, u in enumerate(<part>):",
        "for @, u in enumerate(<vector>, <small>):", "for t, u in zip(<part>, <part>):", "for u in <part>:",
        "for u in reversed(<vector>):", "for w in <mat>:", "for @, w in enumerate(<matrix>):", "for u in q:",
        "for @, (t, u) in enumerate(zip(<vector>, <vec>)):", "for @, u in zip(<items>, <part>):", "for w in (x, y, v):",
        "for u, t in zip(<part>, <vector>, strict=True):", "for @, m in np.ndindex(n, 2):", "for u in (1, 2.5, s):",
        "for @, m in itertools.product(range(n), range(2)):", "for u in d['v']:", "for u in <matrix>[:3].flat:",
        "@ = 0\nwhile @ < n - 1:\n    @ += 1", "@ = n\nwhile @ > 0 and <test>:\n    @ -= 1", "for _ in range(<few>):",
        "@ = -1\nwhile True:\n    @ += 1\n    if @ >= n:\n        break", "@ = n - 1\nwhile @ > 0:\n    @ //= 2",
        "@ = 0\nwhile <test>:\n    @ += 1\n    if @ > 3:\n        break", "@ = -1\nwhile (@ := @ + 1) < <few>:",
    ],
    "statement": [
        "<number> = <num>", "<number> <operator>= <num>", "<number> <divide>= <num>", "<integer> = <int>",
        "<integer> <operator>= <int>", "<integer> += 1", "<integer> = <integer> * 1000003 + <int>", "flag = <test>",
        "<integer> <bits>= <int>", "t, u = u, t", "t, u = u, t + <num>", "c, m = m, c + m", "t = u = <num>",
        "<vector>[<index>] = <num>", "<vector>[<index>] = <num>", "<vector>[<index>] <operator>= <num>",
        "<matrix>[<index>, <index>] = <num>", "<matrix>[<index>, <index>] <operator>= <num>", "p[<index>] = <int> % n",
        "<matrix>[<index>][<index>] = <num>", "<vector>[<index>] <divide>= <num>", "<vector>[<slice>] = <num>",
        "<=vector>[<=index>], <=vector>[0] = <=vector>[0], <=vector>[<=index>]", "<vector>[:] = <vec>",
        "<vector>[<index>], <vector>[<index>] = <num>, <num>", "<vector>[<=slice>] = <vec>[<=slice>]",
        "<vector>[<=slice>] <operator>= <vec>[<=slice>]", "<vector>[1:] <add>= <vector>[:-1]", "<vector> = <vec>",
        "<vector>[1:-1] = <vector>[2:] + <vector>[:-2]", "<vector> <operator>= <vec>", "<vector> <operator>= <num>",
        "<vector> = <vec>", "v = <vec>", "w = <vec>", "r = <part>", "r <operator>= <num>", "r[<small>] = <num>",
        "r = r[1:]", "r[:] = <num>", "x, y = y, x", "v, w = w, v", "v, x = <vec>, v", "x, y, v = y, v, x",
        "A, B = B, A",
        "<matrix> = <mat>", "<matrix> <operator>= <mat>", "<matrix>[<index>] = <vec>",
        "<matrix>[:, <index>] <add>= <vec>",
        "<matrix>[<index>, <=slice>] -= <num> * <matrix>[<index>, <=slice>]", "<matrix>[<slice>, <slice>] *= <num>",
        "A[<=index>], A[0] = A[0], A[<=index>]", "A[[<=index>, 0]] = A[[0, <=index>]]", "<matrix>[...] = <mat>",
        "B[1:-1, 1:-1] = A[2:, 1:-1] + A[1:-1, :-2] - <matrix>[:-2, 2:]", "<vector>[<vec> > <num>] = <num>",
        "<vector>[p] = <vec>", "<vector>[p] += <num>", "np.add.at(<vector>, p, <small>)", "<vector>.fill(<num>)",
        "np.multiply(<vec>, <num>, out=<vector>)", "<vector>.sort()", "np.copyto(<vector>, <vec>)", "best = <vec>",
        "best = <num>", "best = None", "best = <vec> if best is None else best + <vec>", "best = <vector>",
        "if best is None or <test>:\n    best = <num>", "o.value = <num>", "o.value <operator>= <num>", "o.count += 1",
        "o.data = <vec>", "o.data[<index>] = <num>", "o.data <operator>= <num>", "o.advance(<num>)", "o.extra = <any>",
        "d['a'] <operator>= <num>", "d['b'] = <num>", "d[<int> % 3] = <any>", "d['v'] = <vec>", "d['v'][<index>] += 1",
        "q[<int> % 3] = <num>", "q[0], q[1] = q[1], <num>", "q[-1] += <num>", "seen.append(<any>)",
        "seen.append(<num>)",
        "seen = [<num>]", "seen += [<num>]", "q = [<num>, <num>, <num>]", "d = {'a': <num>, 'v': <vec>}", "note(<any>)",
        "if seen:\n    best = seen.pop()", "log.append(<any>)", "poke(<vector>)", "bump(<vector>, <index>)",
        "G = <int>",
        "G += 1", "TABLE[<int> % 3] += <num>", "t, u = pair(<num>, <num>)", "t, u = divmod(<num>, <num>)",
        "meddle(o, q)",
        "t = g(<vector>, <vector>, <matrix>, p, <num>, <int>, o, q, d)", "assert <test>, <num>", "accumulate(<num>)",
        "t, u = <part>[:2]", "t, *seen = <num>, <num>, <num>", "o = Box(<num>, <vec>)", "<vector>[<index>] = <large>",
        "if <test>:\n    raise ValueError(<num>)", "if <test>:\n    late = <num>", "t = late", "del u\nu = <small>",
        "<vector>[<index>] = t = <num>", "c, <vector>[c % n] = <int>, <num>", "note(f'{<int>}')", "<counter> += 1",
        "r = <vector>[<slice>]", "r = <matrix>[<index>, <slice>]", "best = <part>", "best = <any>", "m = <bound>",
        "t = u = 0\nfor u in <part>:\n    t += u", "<number> = <extreme>(<number>, <vector>[<index>])",
    ],
}  # fmt: skip

# Each of these is defined at the start of a function that uses it.
LOCALS = {
    "n": "n = len(x)", "t": "t = <start>", "u": "u = <start>", "c": "c = <small>", "m": "m = <small>",
    "i": "i = 0", "j": "j = 0", "l": "l = 0", "v": "v = <fresh>", "w": "w = <fresh>", "r": "r = y[1:]",
    "B": "B = <other>", "flag": "flag = False", "best": "best = None", "seen": "seen = []",
    "near": "def near(z):\n    return z + t * x[0]",
    "accumulate": "def accumulate(z):\n    nonlocal t\n    t = t + z",
}  # fmt: skip
WORDS |= {
    "start": ["0", "0", "0.0", "0.0", "1", "1.5", "s", "np.float32(1)", "-math.inf"],
    "fresh": ["x.copy()", "np.zeros(len(x))", "np.zeros_like(y)", "x + y", "y", "x[::-1]", "y * 2", "np.ones(len(x))"],
    "other": ["A.copy()", "np.zeros_like(A)", "A.T", "A + 1", "np.ones(A.shape)"],
}

PRELUDE = """
import itertools, math
import numpy as np

class Box:
    def __init__(self, value, data):
        self.value, self.data, self.count = value, data, 0
    def advance(self, step):
        self.count += 1
        self.value = self.value + step
        return self.value
    @property
    def twice(self):
        return self.value * 2

def scaled(z, factor=2):
    return z * factor
def pair(a, b):
    return b, a - b
def clamp(z, low, high):
    if z < low:
        return low
    return high if z > high else z
def checked(z):
    if z < -2:
        raise ValueError("too low")
    return z
def first_above(a, limit):
    for h in range(len(a)):
        if a[h] > limit:
            return a[h]
    return -1
def total(a):
    z = 0
    for item in a:
        z += item
    return z
def bump(a, h):
    a[0] += 1
    a[h] -= 2
    return a[h]
def smoothed(a):
    b = a.copy()
    for h in range(1, len(a)):
        b[h] = a[h] - a[h - 1]
    return b
def depth(h):
    return 1 if h <= 0 else h * depth(h - 1)
def counting(count):
    for h in range(count):
        log.append(h)
        yield h
"""
