"""Whole masks, budgets and captures under random grammars, which are full of left recursion and empty cycles."""

import contextlib
import itertools
import re
from random import Random

import lark
import pytest

from compiler.grammar.earley import Earley, random_grammar, written
from compiler.grammar.reading import captured
from gen_client import Grammar, GuideError, MaskClient, TokenRejected, Vocabulary
from harness.corpus import own_grammars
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


TERMINALS = ['"a"', '"ab"', '"c"', '"!"', "/[ab]+/", "/a(?!!)/", "/b!?/"]


def test_barriers_and_gaps_leave_no_dead_end_and_lark_takes_the_text():
    texts = [*"abc! #\n", "a ", " a", "ab", "a!", "!a", "#a", "\na", " # "]
    client = MaskClient(Vocabulary([*map(str.encode, texts), b"</s>"], frozenset([len(texts)]), (len(texts),)))
    for random in cases(60):
        rules = written(random_grammar(random), "lark")
        rules = re.sub(r'"[abc]*"|/\[..\]/', lambda _, pick=random.choice: pick(TERMINALS), rules)
        rules = re.sub(r"\{(\d),(\d?)\}", lambda count: f"~{count[1]}..{count[2] or 3}", rules)
        text = rules + '\n%ignore " "\n%ignore /#[^\\n]*/' + random.choice(["", '\n%ignore "\\n"'])
        try:
            compiled = client.compile(Grammar(text))
            matcher = compiled.matcher(max_tokens=12)
        except GuideError as error:
            assert re.search("can never finish|shortest known output", str(error))
            continue
        walk(compiled.matcher(), random.choice, 12)
        output = "".join(texts[token] for token in walk(matcher, random.choice)[:-1])
        assert captured(Grammar(text), output) == {}
        # The library refuses some grammars with repeated alternatives.
        with contextlib.suppress(lark.GrammarError):
            lark.Lark(text, lexer="dynamic_complete", ambiguity="forest").parse(output)


@pytest.mark.parametrize("entry", own_grammars(), ids=lambda entry: entry.name)
def test_a_real_vocabularys_masks_hold_the_tokens_that_the_parser_takes(entry, smol_tokenizer):
    client, tokens = MaskClient(smol_tokenizer), smol_tokenizer.encode(entry.accept[-1])
    matcher, random = client.compile(entry.schema).matcher(), Random(0)
    unusual = [token for token, text in enumerate(client.vocabulary.tokens) if not text.strip().isalpha()]
    for token in tokens[:30]:
        allowed = set(matcher.allowed_tokens())
        for other in random.sample(unusual, 200) + random.sample(range(len(smol_tokenizer)), 50):
            try:
                matcher.fork().advance(other)
                assert other in allowed
            except TokenRejected:
                assert other not in allowed
        matcher.advance(token)
