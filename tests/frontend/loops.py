"""Random programs with loops, branches and scalars, and the calls to try them on."""

import ast
import copy
import functools
import itertools
import linecache
import random
import re
import textwrap
import warnings

import numpy as np
from frontend.grammar import LOCALS, PHRASES, PLAIN, PRELUDE, WORDS
from guard_pages import beside_unreadable_page

PARAMETERS = "x, y, A, p, s, k, o, q, d"
DTYPES = ["f8"] * 6 + ["f4", "f4", "i8", "i8", "i4", "u1", "i2", "u8", "?"]
LAYOUTS = ["plain"] * 4 + ["fortran", "reversed", "strided"]
RELATIONS = ["apart"] * 8 + ["same", "shifted", "reversed", "row", "column", "held", "read-only"]
LENGTHS = [0, 1, 2, 3, 4, 5, 6, 9, 11, 17, 18, 33, 70]
NUMBERS = [1.5, 2.0, -0.5, 0.0, 3, 0, np.float32(2.5), np.float64(-1), np.int64(2), True]
INTEGERS = [2, 3, 1, 4, 0, -1, 5, np.int64(3), np.int32(2), 2**62]
_files = itertools.count()


class Unfit(BaseException):
    """A call takes too long, or its result is allowed to differ. No program catches this."""


class Log(list):
    """The effects of calls that no compiler could read."""

    def note(self, value):
        self.append(copy.deepcopy(value))
        return value

    def poke(self, array):
        array[:1] += 1
        self.append(array[:3].copy())
        return len(self) % 3

    def meddle(self, box, items):
        self.append(box.value)
        box.value, items[0] = items[0], len(self) % 4


def load(source, has_text=True):
    """The globals of a module. Without its text, functions can be read only from their bytecode."""
    scope = {"__name__": "program"}
    for text in (PRELUDE, source):
        name = f"<program {next(_files)}>"
        if has_text:
            linecache.cache[name] = (len(text), None, text.splitlines(True), name)
        exec(compile(text, name, "exec"), scope)
    return scope


def _array(rng, shape, dtype, layout):
    wide = (*shape[:-1], shape[-1] * (2 if layout == "strided" else 1))
    array = np.array(rng.integers(-4, 6, wide), order="F" if layout == "fortran" else "C").astype(dtype)
    array = beside_unreadable_page(array, shape[-1] % 4 > 0)
    return array[..., ::2] if layout == "strided" else array[::-1] if layout == "reversed" else array


def prepare(scope, call):
    """Resets a module's variables, and returns new arguments."""
    seed, n, dtypes, layouts, relation, s, k = call
    rng, log = np.random.default_rng(seed), Log()
    shapes = (n + 1,), (n,), (n, n) if n < 100 else (3, n)
    whole, y, matrix = map(functools.partial(_array, rng), shapes, dtypes, layouts)
    x = whole[:n]
    others = {"same": x, "shifted": whole[1:], "reversed": x[::-1]}
    others |= {"row": matrix[-1], "column": matrix[:, 0]} if 0 < n < 100 else {}
    y = others.get(relation, y)
    y.flags.writeable = relation != "read-only"
    data, entry = (x, y) if relation == "held" else (x + 1, y.copy())
    scope.update(log=log, G=1 + seed % 2, TABLE=np.arange(3.0))
    scope.update({name: functools.lru_cache(0)(getattr(log, name)) for name in ("note", "poke", "meddle")})
    indices = rng.integers(0, n or 1, n)
    return x, y, matrix, indices, s, k, scope["Box"](0.5, data), [1.0, 2, -0.5], {"a": 0, "v": entry}


class Target:
    """NumPy copies between overlapping vectors in an order of its own, unless their steps are equal or opposed."""

    def __init__(self, owner):
        self.owner = owner

    def __setitem__(self, key, value):
        if isinstance(self.owner, np.ndarray) and isinstance(value, np.ndarray) and value.ndim == 1:
            view = self.owner[key]
            is_skewed = view.ndim == 1 and view.strides != value.strides and view.strides[0] * value.strides[0] > 0
            if is_skewed and np.shares_memory(view, value):
                raise Unfit
        self.owner[key] = value


class Probe(ast.NodeTransformer):
    """Runs a program with checks added, to tell whether a call is quick and has only one right answer."""

    SUMS = frozenset({"sum", "mean", "dot", "trace"})
    TIES = frozenset({"min", "max", "maximum", "clip", "sort"})

    def __init__(self, source):
        self.scope = dict(_prelude(), _operand=self.operand, _result=self.result, _step=self.step, _tie=self.tie)
        self.scope["_target"] = Target
        exec(compile(ast.fix_missing_locations(self.visit(ast.parse(source))), "<probe>", "exec"), self.scope)

    def run(self, call):
        """Whether the call ends without an exception. Afterwards `has_ties` says that a zero may have either sign."""
        self.steps, self.has_ties = 0, False
        arguments = prepare(self.scope, call)
        _prelude()["log"] = self.scope["log"]
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.scope["f"](*arguments)
            except MemoryError:
                raise Unfit from None
            except Exception:
                return False
            finally:
                if any("invalid value encountered in cast" in str(warning.message) for warning in caught):
                    raise Unfit
        return True

    def step(self, cost=1):
        self.steps += cost
        if self.steps > 20_000:
            raise Unfit

    def tie(self, value):
        if isinstance(value, (np.ndarray, np.floating, float)):
            self.has_ties |= bool(np.any(np.signbit(value) & (value == 0)))
        return value

    def operand(self, value):
        """Sums of a few small multiples of a quarter are exact in any order, and so are those of their products."""
        self.has_ties = True
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            finite = value[np.isfinite(value)].astype(float)
            if (finite % 0.25).any() or (finite**2).sum() > 2.0 ** (np.finfo(value.dtype).nmant - 5):
                raise Unfit
        return value

    def result(self, value):
        if (type(value) is int and value.bit_length() > 400) or (type(value) in (list, str) and len(value) > 9000):
            raise Unfit
        self.step(getattr(value, "size", 0) // 200)
        return value

    @staticmethod
    def wrapped(name, *nodes):
        return ast.Call(ast.Name(name, ast.Load()), list(nodes), [])

    def visit(self, node):
        node = self.generic_visit(node)
        if isinstance(node, (ast.For, ast.While)):
            node.body.insert(0, ast.Expr(self.wrapped("_step")))
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
            target.value = self.wrapped("_target", target.value)
        elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mult):
            node.value = self.wrapped("_result", node.value)
        elif isinstance(node, ast.BinOp):
            if isinstance(node.op, ast.MatMult):
                node.left, node.right = self.wrapped("_operand", node.left), self.wrapped("_operand", node.right)
            return self.wrapped("_result", node)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in self.SUMS | self.TIES:
            name = "_operand" if node.func.attr in self.SUMS else "_tie"
            node.func.value, *node.args = (self.wrapped(name, x) for x in (node.func.value, *node.args))
        return self.wrapped("_result", node) if isinstance(node, ast.Call) else node


@functools.cache
def _prelude():
    return load("")


class Writer:
    """Writes one function, from a few of the grammar's phrases, so that each meets the others often."""

    def __init__(self, choose, banned):
        self.choose, self.banned, self.counters = choose, banned, []
        share = choose.choice([0.08, 0.15, 0.3])
        self.phrases = {
            sort: [x for x in phrases if choose.random() < share] or [choose.choice(phrases)]
            for sort, phrases in PHRASES.items()
        }
        self.phrases["loop"] += PHRASES["loop"][:1] * 2
        self.phrases["statement"] += [*choose.sample(PHRASES["statement"][:20], 4), "r = <part>"]
        self.richness = choose.choice([0.2, 0.35, 0.5])

    def phrase(self, sort, depth=0):
        choose = self.choose
        if sort == "counter":
            return choose.choice(self.counters[-1:] + self.counters or ["0", "1", "i"])
        is_plain = sort in PLAIN and (depth > 2 or choose.random() > self.richness + 0.3 * (depth < 2))
        options = WORDS.get(sort) or (PLAIN if is_plain else self.phrases)[sort]
        text = choose.choice([x for x in options if not re.search(self.banned, x)] or PLAIN.get(sort) or ["pass"])
        return self.expand(text, depth + 1)

    def expand(self, text, depth=0):
        """Words that begin with `=` stand for the same phrase throughout the text."""
        shared = functools.cache(lambda sort: self.phrase(sort, depth))
        return re.sub(r"<(=?)([a-z]+)>", lambda word: shared(word[2]) if word[1] else self.phrase(word[2], depth), text)

    def block(self, depth, in_loop):
        lines = [self.statement(depth + 1, in_loop) for _ in range(self.choose.choice([1, 1, 2, 2, 3]))]
        return textwrap.indent("\n".join(lines), "    ")

    def loop(self, depth, in_loop):
        name = "ijl"[min(len(self.counters), 2)]
        head = re.sub(r"(?<=for )@|(?<=while )@|(?<=if )@|^ *@|(?<=\()@|(?<=:= )@", lambda at: at[0][:-1] + name,
                      self.phrase("loop"), flags=re.MULTILINE)  # fmt: skip
        outer = self.counters
        self.counters = outer + [name] * bool(re.match(rf"(for )?{name}\b", head))
        text = f"{head}\n{self.block(depth, True)}"
        self.counters = outer
        return f"{text}\nelse:\n{self.block(depth + 1, in_loop)}" if self.choose.random() < 0.12 else text

    def statement(self, depth=0, in_loop=False):
        choose, block = self.choose, functools.partial(self.block, depth, in_loop)
        weights = {"simple": 4 + 4 * depth, "leave": 2 if in_loop else 0.3}
        weights |= {"loop": [7, 1.5, 0.7][depth], "if": 2, "try": 0.5, "with": 0.1} if depth < 3 else {}
        match choose.choices(list(weights), list(weights.values()))[0]:
            case "loop":
                return self.loop(depth, in_loop)
            case "if":
                heads = ["if <test>:", *choose.choice([[], [], ["else:"], ["else:"], ["elif <test>:", "else:"]])]
            case "try":
                endings = [[], [], [], ["else:"], ["finally:"]]
                heads = ["try:", "except <error>:", *choose.choice(endings)]
            case "with":
                heads = [choose.choice(["with np.errstate(all='ignore'):", "with np.errstate(divide='raise'):"])]
            case "leave":
                way = choose.choice(["break", "continue"] * 2 * in_loop + ["return <num>"])
                before = f"{block()}\n" if depth < 3 and choose.random() < 0.3 else ""
                return f"if {self.phrase('test')}:\n{before}    {self.expand(way)}"
            case _:
                return self.phrase("statement")
        return "\n".join(f"{self.expand(head)}\n{block()}" for head in heads)

    def function(self, name, statements, starts, result):
        body = "\n".join([*statements, f"return {result}"])
        used = set(re.findall(r"\w+", body))
        used |= {"t"} if used & {"near", "accumulate"} else set()
        lines = ["global G"] * ("G" in used) + [line for variable, line in starts.items() if variable in used]
        return f"def {name}({PARAMETERS}):\n" + textwrap.indent("\n".join([*lines, body]), "    ") + "\n"

    def starts(self):
        return {name: self.expand(line) for name, line in LOCALS.items()}


class LoopProgram:
    """The source of `f`, and calls of it. Most statements that fail in the first call are chosen again."""

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.has_text = seed % 5 != 0
        self.calls = self.varied_calls()
        helper = Writer(choose, r"\bg\(")
        self.helper = helper.function(
            "g", [helper.statement(choose.randrange(2))], helper.starts(), helper.phrase("num")
        )
        writer, statements = Writer(choose, "^$"), []
        starts, wanted = writer.starts(), choose.choice([1, 2, 2, 3, 4])
        for _ in range(20):
            trial = [*statements, writer.statement()]
            source = writer.function("f", trial, starts, "None")
            if self.is_acceptable(source):
                statements = trial
            if len(statements) == wanted:
                break
        used = set(re.findall(r"\w+", " ".join(statements))) - {"near", "accumulate"}
        names = [name for name in (*LOCALS, "x", "y", "A", "s", "o", "q", "d") if name in used]
        result = ", ".join(name for name in names if choose.random() < 0.7) or "None"
        for name in names if choose.random() < 0.5 else ():  # so that some variables are first bound in a loop
            fewer = {key: line for key, line in starts.items() if key != name}
            starts = fewer if self.is_acceptable(writer.function("f", statements, fewer, result), 0) else starts
        self.source = self.with_helper(writer.function("f", statements, starts, result))

    def with_helper(self, source):
        return self.helper + source if re.search(r"\bg\(", source) else source

    def is_acceptable(self, source, leniency=0.08):
        try:
            with warnings.catch_warnings(action="ignore"):
                probe = Probe(self.with_helper(source))
            return probe.run(self.calls[0]) or self.choose.random() < leniency
        except (Unfit, SyntaxError):  # such as an assignment expression in the iterable of a comprehension
            return False

    def varied_calls(self):
        """Each call differs from the one before in its data and in little else, so that code is used again."""
        choose = self.choose
        draws = [
            lambda: choose.choice([*LENGTHS, 2500]),
            lambda: choose.choice([[choose.choice(DTYPES)] * 3] * 2 + [choose.choices(DTYPES, k=3)]),
            lambda: choose.choices(LAYOUTS, k=3),
            lambda: choose.choice(RELATIONS),
            lambda: choose.choice(NUMBERS),
            lambda: choose.choice(INTEGERS),
        ]
        parts = [choose.choice([3, 5, 6, 10, 12, 20]), *(draw() for draw in draws[1:4]), 1.5, choose.choice([2, 3])]
        calls = [(0, *parts), (1, *parts)]
        for seed in range(2, 7):
            for position in choose.sample([0, 0, 0, 1, 2, 3, 3, 4, 5, 5], 2):
                parts[position] = draws[position]()
            calls.append((seed, *parts))
        return calls


class RecursiveProgram(LoopProgram):
    """Its `f` calls `g`, which calls itself. Phrases that only CPython could run are left out."""

    BANNED = r"\b(g|note|poke|meddle|counting)\(|\blog\b|^G |^q\[|^d\[<int|^del "
    RESULTS = (("t", "<num>"), ("t", "<num>"), ("v", "<vec>"), ("w", "<vector>"), ("r", "<part>"), ("best", "<any>"),
               ("t, w", "<num>, <vec>"), ("v, w", "<vector>, <vector>"), ("_", "None"))  # fmt: skip
    USES = ("{0} = {1}", "{0} = {1}", "for j in range(2):\n    {0} = {1}", "if <test>:\n    {0} = {1}")

    def __init__(self, seed):
        self.choose = choose = random.Random(seed)
        self.has_text, self.calls = seed % 5 != 0, self.varied_calls()
        writer, (targets, result) = Writer(choose, self.BANNED), choose.choice(self.RESULTS)
        uses = self.USES + ("t = <num> + {1} - {1}", "<vector>[<index>] = {1}") * (targets == "t")

        def call(fuel):
            names = zip(("x", "y", "A", "s", "k"), ("<vec>", "<vec>", "<mat>", "<num>", "<int>"), strict=True)
            x, y, matrix, s, k = (choose.choice([name, phrase]) for name, phrase in names)
            return writer.expand(
                choose.choice(uses).format(targets, f"g({x}, {y}, {matrix}, p, {s}, {k}, o, q, d, {fuel})")
            )

        def is_acceptable(inner, outer):
            self.helper = writer.function("g", inner, starts, returned).replace("o, q, d):", "o, q, d, fuel):", 1)
            self.source = self.helper + writer.function("f", outer, starts, f"{targets}, x, y")
            return self.is_acceptable(self.source[len(self.helper) :])

        for _ in range(20):
            starts, returned = writer.starts(), writer.expand(result)
            inner, outer = [f"if fuel > 0:\n{textwrap.indent(call('fuel - 1'), '    ')}"], [call("len(q) - 1")]
            if is_acceptable(inner, outer):
                break
        for _ in range(choose.randrange(2, 8)):
            trial = [inner[:], outer[:]]
            block = choose.choice([trial[0], *trial])
            block.insert(choose.randint(0, len(block)), writer.statement(choose.randrange(3)))
            inner, outer = trial if is_acceptable(*trial) else (inner, outer)
        is_acceptable(inner, outer)
