"""Random grammars, and a plain Earley parser over characters to judge them by."""

import itertools


def random_body(random, names, depth=2):
    """As nested tuples."""
    kind = random.choice(
        ["word", "class", "rule", "rule", "rule"] + ["series", "series", "or", "loop"] * 2 * bool(depth)
    )
    if kind == "word":
        return kind, "".join(random.choices("abc", k=random.choice([0, 1, 1, 1, 2])))
    if kind == "class":
        return kind, "".join(random.sample("abc", 2))
    if kind == "rule":
        return kind, random.choice(names)
    if kind == "loop":
        counts = random.choice([(0, None), (1, None), (0, 1), (0, 1), (2, 2), (1, 3), (2, None), (0, 6)])
        return kind, random_body(random, names, depth - 1), *counts
    return kind, *(random_body(random, names, depth - 1) for _ in range(random.randint(2, 3)))


def random_grammar(random):
    names = ["start", "x", "y", "z"][: random.randint(1, 4)]
    return {name: ("or", random_body(random, names), random_body(random, names, random.randrange(3))) for name in names}


def written(rules, syntax, options=""):
    def text(body):
        kind, *parts = body
        if kind == "loop":
            return f"({text(parts[0])}){{{parts[1]},{parts[2] or ''}}}"
        if kind in ("series", "or"):
            return f"({(' | ' if kind == 'or' else ' ').join(map(text, parts))})"
        return {"word": '"{}"', "rule": "{}", "class": "[{}]" if syntax == "gbnf" else "/[{}]/"}[kind].format(*parts)

    return "\n".join(
        f"{name}{options} {'::=' if syntax == 'gbnf' else ':'} {text(body)}" for name, body in rules.items()
    )


class Earley:
    """A chart has a set of items for each place. A symbol is a rule's name, or a frozenset of characters."""

    def __init__(self, rules):
        self._options, self._numbers = {}, itertools.count()
        for name, body in rules.items():
            self._options[name] = [self._symbols(body)]
        self.finishing = self._closure(lambda symbol: isinstance(symbol, frozenset))
        self._nullable = self._closure(lambda symbol: False)

    def _rule(self, options):
        self._options[name := next(self._numbers)] = options
        return (name,)

    def _symbols(self, body):
        kind, *parts = body
        if kind == "word":
            return tuple(map(frozenset, parts[0]))
        if kind in ("class", "rule"):
            return (frozenset(parts[0]) if kind == "class" else parts[0],)
        if kind == "series":
            return sum(map(self._symbols, parts), ())
        if kind == "or":
            return self._rule(list(map(self._symbols, parts)))
        item, least, most = self._symbols(parts[0]), *parts[1:]
        if most is not None:
            return self._rule([item * count for count in range(least, most + 1)])
        star = self._rule([item * least])
        self._options[star[0]].append(star + item)
        return star

    def _closure(self, holds):
        found = set()
        for _ in self._options:
            for name, options in self._options.items():
                if any(all(symbol in found or holds(symbol) for symbol in option) for option in options):
                    found.add(name)
        return found

    def _close(self, chart, pending):
        items = set()
        while pending:
            if (item := pending.pop()) in items:
                continue
            items.add(item)
            name, rest, origin = item
            if not rest and origin < len(chart):
                pending += [(owner, due[1:], at) for owner, due, at in chart[origin] if due[:1] == (name,)]
            elif rest and not isinstance(rest[0], frozenset):
                pending += [(rest[0], option, len(chart)) for option in self._options[rest[0]]]
                pending += [(name, rest[1:], origin)] * (rest[0] in self._nullable)
        return (*chart, items)

    def start(self, name="start"):
        return self._close((), [(None, (name,), 0)])

    def after(self, chart, text):
        """None if no sentence starts so."""
        for character in text:
            scanned = [
                (name, rest[1:], origin)
                for name, rest, origin in chart[-1]
                if rest and isinstance(rest[0], frozenset) and character in rest[0]
            ]
            if not scanned:
                return None
            chart = self._close(chart, scanned)
        return chart

    def accepts(self, chart):
        return chart is not None and (None, (), 0) in chart[-1]
