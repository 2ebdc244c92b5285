"""Whole masks, budgets and captures under random grammars, which are full of left recursion and empty cycles."""

import itertools
import re

import pytest

from compiler.grammar.earley import Earley, random_grammar, written
from compiler.grammar.reading import captured
from gen_client import Grammar, GuideError, MaskClient, Vocabulary
from harness.walks import walk
from support.fuzzing import cases

TEXTS = ["".join(letters) for size in (1, 2) for letters in itertools.product("abc", repeat=size)] + ["abc", "aaaa"]
EOS = len(TEXTS)
CLIENT = MaskClient(Vocabulary([*map(str.encode, TEXTS), b"</s>"], frozenset([EOS]), (EOS,)))


def grammars(count, syntax="gbnf", options=""):
    for random in cases(count):
        rules = random_grammar(random)
        parser, guide = Earley(rules), Grammar(written(rules, syntax, options), start="start")
        try:
            yield random, parser, guide, CLIENT.compile(guide)
        except GuideError as error:
            blamed = re.search(r"in (\w+): this rule can never finish", str(error))
            assert blamed and blamed[1] not in parser.finishing, guide.text


@pytest.mark.parametrize("syntax", ["gbnf", "lark"])
def test_masks_are_earleys(syntax):
    for random, parser, guide, compiled in grammars(100, syntax):
        matcher, chart = compiled.matcher(), parser.start()
        for _ in range(5):
            charts = {token: parser.after(chart, text) for token, text in enumerate(TEXTS)}
            onward = [token for token in charts if charts[token]]
            assert matcher.allowed_tokens() == onward + [EOS] * parser.accepts(chart), guide.text
            if not onward:
                break
            matcher.advance(token := random.choice(onward))
            chart = charts[token]


def test_a_budget_is_kept_and_each_capture_is_a_match_of_its_rule():
    for random, parser, guide, compiled in grammars(100, options="[capture]"):
        try:
            matcher = compiled.matcher(max_tokens=7)
        except GuideError as error:
            assert "shortest known output" in str(error)
            continue
        tokens = walk(matcher, random.choice)
        assert len(tokens) <= 7
        text = "".join(TEXTS[token] for token in tokens[:-1])
        assert parser.accepts(parser.after(parser.start(), text)), guide.text
        found = captured(guide, text)
        assert found["start"][0] == text, guide.text
        for name, pieces in found.items():
            assert all(parser.accepts(parser.after(parser.start(name), piece)) for piece in pieces), guide.text
