"""A rule with options is one terminal, and ends where any other would."""

from random import Random

import pytest

from compiler.grammar.reading import captured
from compiler.texts import CLIENT, accepts
from gen_client import Grammar
from harness.walks import walk
from maskwire_proto.errors import GuideError

TEXT = "\nTEXT: /(.|\\n)*/"
SPACES = '\n%ignore " "'


def accepted(text, candidates):
    return [one for one in candidates if accepts(Grammar(text), one)]


@pytest.mark.parametrize(
    "head",
    [
        '[lazy]: TEXT "<X>"',
        '[stop="<X>"]: TEXT',
        '[suffix="<X>", capture]: TEXT',
        '[lazy, max_chars=30]: TEXT "<X>"',
        '[stop="<X>", max_tokens=30]: TEXT',
    ],
)
@pytest.mark.parametrize("rest", ["", "[max_chars=99]", "[max_tokens=99]"])
def test_no_free_text_runs_through_a_trigger(head, rest):
    heads = "".join(f"\n{name}{head.replace('X>', tag + '>')}" for name, tag in zip("abc", "aba", strict=True))
    text = f'start: (a "1" | b "2" | c "3")* rest\nrest{rest}: TEXT{heads}{TEXT}'
    good = ["", "x<a>1y<b>2z", "<a>3"]
    assert accepted(text, [*good, "<a>junk<b>2", "<b><a>1", "<a>junk"]) == good


@pytest.mark.parametrize("options", ["max_chars=8", "max_tokens=8", "max_tokens=9, max_chars=8"])
@pytest.mark.parametrize("name", ["/[a-z]+/", "/[a-z][a-z.]*/"])
def test_words_do_not_run_into_a_limited_rule(options, name):
    text = f'start: "select" name "from"\nname[{options}, capture]: {name}{SPACES}'
    good = ["select a from", "select abcdefgh from"]
    bad = ["selectafrom", "select afrom", "selecta from", "select abcdefghfrom", "select abcdefghi from"]
    assert accepted(text, good + bad) == good
    assert captured(Grammar(text), "select ab from") == {"name": ["ab"]}
    compiled, random = CLIENT.compile(Grammar(text)), Random(0)
    for budget in [*range(14, 30)] * 3:
        tokens = walk(compiled.matcher(max_tokens=budget), random.choice)
        assert len(tokens) <= budget
        assert bytes(tokens[:-1]).rstrip().endswith((b" from", b".from"))


def test_words_do_not_run_into_a_rule_with_a_stop():
    text = 'start: "say" it NAME\nit[stop="end", max_chars=5, capture]: /[a-z]*/\nNAME: /[a-z]+/' + SPACES
    assert accepted(text, ["say aend b", "say end b", "say aendb"]) == [
        "say aend b",
        "say end b",
    ]
    assert captured(Grammar(text), "say aend b") == {"it": ["a"]}


@pytest.mark.parametrize("options", ["max_chars=1", "max_tokens=1", "lazy"])
def test_a_look_ahead_holds_after_a_rule_with_options(options):
    assert accepted(f"start: n /[0-9]/\nn[{options}]: /0(?![1-9])/", ["00", "01"]) == ["00"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('start[max_chars=20]: /[a-z]+/ "=" /[a-z]+/' + SPACES, "with %ignore, max_tokens and max_chars need"),
        ("start[max_tokens=20]: /[a-z]/+" + SPACES, "with %ignore, max_tokens and max_chars need"),
        ("start[max_chars=5]: /0(?![1-9])/ /[0-9]/", "must be the whole rule"),
        ("start[stop=/0(?![1-9])/]: /[a-z]*/", "must be the whole rule"),
        ('start[max_chars=20]: key "=1"\nkey[capture]: /[a-z]+/', "the capture key cannot be inside"),
        ('start[lazy]: b "=1"\nb: key\nkey[stop=";", stop_capture="s"]: /[a-z]+/', "the capture s cannot be inside"),
    ],
)
def test_what_one_terminal_cannot_hold_is_refused(text, reason):
    with pytest.raises(GuideError, match=reason):
        CLIENT.compile(Grammar(text))
