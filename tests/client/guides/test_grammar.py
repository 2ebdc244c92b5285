"""A grammar as a guide, embedded and through the service."""

from random import Random

import pytest

from compiler.grammar.reading import captured
from gen_client import Concat, Grammar, GuideError, Json, Repeat, generate
from harness.walks import walk

QUERY = Grammar("""
start: "select" column ("," column)* "from" table
column[capture]: NAME
table[capture="source"]: "people" | "places"
NAME: /[a-z]{1,8}/
%ignore " "
""")


def test_a_budget_forced_tokens_and_rollback(client, smol_tokenizer):
    compiled, random = client.compile(QUERY), Random(0)
    for budget in (5, 6, 12):
        matcher = compiled.matcher(max_tokens=budget)
        first = matcher.allowed_tokens()
        tokens = walk(matcher, random.choice)
        assert len(tokens) <= budget
        assert captured(QUERY, smol_tokenizer.decode(tokens[:-1]))["source"] in (["people"], ["places"])
        matcher.rollback(len(tokens))
        assert matcher.allowed_tokens() == first
    forced = client.compile(Grammar('root ::= "Dear reader, hello" [.!]')).matcher().forced_tokens()
    assert smol_tokenizer.decode(forced).startswith("Dear reader")


def test_captures_and_values_inside_another_guide(client, tiny_model):
    guide = Concat(Repeat(QUERY, separator=";", min=2, max=2), "\n", Json({"const": 1}))
    result = generate(tiny_model, client, "Ask.", guide=guide, max_new_tokens=24, fit=True)
    assert result.value == [result.text.split("\n")[0].split(";"), 1]
    assert len(result.captures["source"]) == 2
    for span in result.captures["column"]:
        assert span.text.isalpha()
        assert span.text in client.tokenizer.decode(result.token_ids[span.start : span.end])


def test_captures_of_left_recursion_and_stops():
    sums = Grammar('start: sum\nsum[capture]: sum "+" n | n\nn[capture]: /[0-9]/ | "(" sum ")"\n%ignore " "')
    assert captured(sums, " 1 + (2)") == {"sum": ["1 + (2)", "1", "2"], "n": ["1", "(2)", "2"]}
    note = Grammar('start: note "."\nnote[capture, stop=/!!|;/, stop_capture="end"]: /.*/')
    assert captured(note, "a!b!!.") == {"note": ["a!b"], "end": ["!!"]}


def test_token_references(client, smol_tokenizer, tiny_model):
    opening, (word,) = smol_tokenizer.convert_tokens_to_ids("<|im_start|>"), smol_tokenizer.encode(" cat")
    guide = Grammar(f'root ::= "a" <|im_start|> body <[{word}]> "."\nbody[capture] ::= !<[{word}]>*')
    matcher = client.compile(guide).matcher()
    assert matcher.allowed_tokens() == smol_tokenizer.encode("a")
    matcher.advance(matcher.allowed_tokens()[0])
    assert (matcher.allowed_tokens(), matcher.forced_tokens()) == ([opening], [])
    matcher.advance(opening)
    assert len(matcher.allowed_tokens()) == len(smol_tokenizer) - 1
    matcher.advance(word)
    assert matcher.allowed_tokens() == smol_tokenizer.encode(".")

    result = generate(tiny_model, client, "Go.", guide=guide, max_new_tokens=8, fit=True)
    assert result.is_complete
    (body,) = result.captures["body"]
    assert result.text == f"a<|im_start|>{body.text} cat."
    with pytest.raises(GuideError, match="ends the sequence"):
        client.compile(Grammar("start: <|im_end|>")).matcher().allowed_tokens()


@pytest.mark.parametrize("options", [{"syntax": "ebnf"}, {"start": ""}, {"start": 3}])
def test_bad_arguments(options):
    with pytest.raises(GuideError):
        Grammar('start: "a"', **options)
