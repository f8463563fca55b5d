"""Random functions with nested control flow. They run to an end, and tell `log` what they do."""

import random


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.calls = 0

    def call(self):
        self.calls += 1
        return f"log({self.calls})"

    def name(self):
        return self.random.choice("abc")

    def value(self, depth=2):
        if depth == 0 or self.random.random() < 0.4:
            return self.random.choice([self.name, self.call])()
        form = self.random.choice(
            [
                "({} + {})",
                "({} and {})",
                "({} or {})",
                "(not {})",
                "({} if {} else {})",
                "({} < {})",
                "({} < {} <= {})",
                "({} is None)",
                "({} not in (1, 2))",
                "max({}, {}, key=abs)",
                "sum([{} for i in range(2) if {}])",
                "any({} for i in range(2) for j in range(i))",
                "(lambda: {})()",
            ]
        )
        return form.format(*(self.value(depth - 1) for _ in range(form.count("{}"))))

    def simple(self):
        form = self.random.choice(
            ["{x} = {v}", "{x} += {v}", "a, b = {v}, {w}", "{x} = box[0] = {v}", "box[0] -= {v}", "{call}", "a and b"]
        )
        return form.format(x=self.name(), v=self.value(), w=self.value(1), call=self.call())

    def jump(self, in_loop):
        jumps = ["return", "return 1", f"return {self.value()}", "raise KeyError(a)", f"assert {self.value()}, b"]
        return self.random.choice(jumps + ["break", "continue"] * 4 * in_loop)

    def block(self, depth, in_loop, may_jump=True):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth, in_loop, may_jump)]
        if in_loop and may_jump and self.random.random() < 0.12:
            lines.append(self.jump(in_loop))
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop, may_jump):
        def part(header, chance=1.0, in_loop=in_loop, may_jump=may_jump):
            return [header, *self.block(depth - 1, in_loop, may_jump)] if self.random.random() < chance else []

        kinds = ["simple"] * 3 + ["exit"] * 2 * may_jump + ["if", "if", "for", "while", "try", "with"] * (depth > 0)
        match self.random.choice(kinds):
            case "simple":
                return [self.simple()]
            case "exit":
                before = [f"    {self.simple()}"] * self.random.randint(0, 1)
                return [f"if {self.value()}:", *before, f"    {self.jump(in_loop)}"]
            case "if":
                return part(f"if {self.value()}:") + part(f"elif {self.value()}:", 0.2) + part("else:", 0.5)
            case "for":
                return part(f"for {self.name()} in range(3):", in_loop=True) + part("else:", 0.25)
            case "while" if self.random.random() < 0.3:
                header, *body = part("while True:", in_loop=True)
                return [header, *body, f"    if {self.call()}:", "        break"]
            case "while":
                return part(f"while {self.value(1)}:", in_loop=True) + part("else:", 0.25)
            case "with":
                return part(self.random.choice(["with guard:", f"with guard as {self.name()}:"]))
        lines = part("try:")
        handlers = part("except KeyError as error:", 0.5) + part("except ValueError:", 0.5) + part("except:", 0.1)
        lines += handlers + part("else:", 0.3 * bool(handlers))
        return lines + part("finally:", 0.25 if handlers else 1, in_loop=False, may_jump=False)


def random_function(seed, depth=3):
    """Returns the text of `f(a, b, c, box, log, guard)`."""
    writer = _Writer(seed)
    lines = ["def f(a, b, c, box, log, guard):", *writer.block(depth, False), *writer.block(depth - 1, False)]
    return "\n".join(lines + ["    return a, b, c"] * writer.random.randint(0, 1)) + "\n"
