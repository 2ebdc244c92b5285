import json
import random

import numpy as np
import pytest

from compiler.texts import CLIENT, accepts, random_text
from gen_client import Concat, GuideError, MaskClient, Repeat, StructuralTag, TokenRejected, Vocabulary
from gen_client.matcher import tokens_in
from harness.walks import walk

INTEGER = {"type": "json_schema", "json_schema": {"type": "integer"}}
TEXT = {"type": "any_text"}


def guide(kind, **fields):
    return StructuralTag({"type": "structural_tag", "format": {"type": kind, **fields}})


def const(value):
    return {"type": "const_string", "value": value}


def token(value):
    return {"type": "token", "token": value}


def tag(begin, content=INTEGER, end=";"):
    return {"begin": begin, "content": content, "end": end}


def calls(**fields):
    return guide("triggered_tags", triggers=["<f="], tags=[tag("<f=a>"), tag("<f=b>", const("x"))], **fields)


LEGACY = {"structures": [{"begin": "<f=a>", "schema": {"type": "integer"}, "end": ";"}], "triggers": ["<f="]}
ANY_ORDER = {"properties": {"a": {}, "b": {}}, "required": ["a"]}
LANGUAGES = [
    (guide("regex", pattern=r"\d."), ["1\n"], ["\u0661a"]),
    (guide("sequence", elements=[{"type": "grammar", "grammar": 'root ::= "a" root?'}, const("b")]), ["aab"], ["b"]),
    (guide("grammar", grammar='root ::= "(" root ")" | ""'), ["", "(())"], ["(()"]),
    (guide("grammar", grammar='start: "a"+', syntax="lark"), ["aa"], [""]),
    (guide("any_text", excludes=["ab"], max_chars=3), ["", "éba"], ["ab", "aaaa"]),
    (guide("any_text", max_tokens=4, max_chars=3), ["aaa", "éé"], ["aaaa", "ééa"]),
    (guide("sequence", elements=[const("a"), {"type": "optional", "content": const("b")}]), ["a", "ab"], ["abb"]),
    (guide("star", content={"type": "or", "elements": [const(""), const("a")]}), ["", "aa"], ["b"]),
    (guide("plus", content=const("a")), ["a", "aa"], [""]),
    (guide("repeat", min=2, max=-1, content=const("a")), ["aa", "aaa"], ["a"]),
    (guide("tag", **tag("(", {"type": "star", "content": const("a")}, [")", "]"])), ["(a)", "(]"], ["(a"]),
    (guide("tag", **tag("(", {"type": "sequence", "elements": [TEXT]}, [")", "]"])), ["(a]"], ["(a)]"]),
    (guide("tags_with_separator", tags=[tag("a"), tag("b")], separator=","), ["", "a1;,b2;"], ["a1;b2;", "a1;,"]),
    (calls(excludes=["no"]), ["", "<f", "hi<f=a>1;<<f=b>x; bye"], ["<f=", "<f=c>1;", "<f=a>x;", "no"]),
    (calls(at_least_one=True), ["<f=a>1; and <f=a>2;"], ["", " <f=a>1;"]),
    (calls(stop_after_first=True), ["hi", "hi<f=a>1;"], ["<f=a>1; "]),
    (calls(at_least_one=True, stop_after_first=True), ["<f=a>1;"], ["", "<f=a>1;<f=a>1;"]),
    (guide("dispatch", rules=[["aa", const("!")]]), ["baa!aa!a"], ["aaa!", "aa"]),
    (guide("dispatch", rules=[["aa", const("!")]], loop=False), ["a", "baa!"], ["aa!b"]),
    (guide("tag", **tag(token("<"), {"type": "any_tokens", "max_tokens": 2}, token(62))), ["<ab>"], ["<>>", "<abc>"]),
    (guide("exclude_token", exclude_tokens=["a", 98]), ["c"], ["a", "b", "cc"]),
    (guide("token_triggered_tags", trigger_tokens=["<"], tags=[tag(token("<"))]), ["a<1;b"], ["<a"]),
    (guide("token_dispatch", rules=[[60, INTEGER]], exclude_tokens=["z"], loop=False), ["a<1"], ["<1a", "z"]),
    (guide("json_schema", json_schema=ANY_ORDER), ['{"a":1,\n\n"b":2}'], ['{"b":2,"a":1}']),
    (guide("json_schema", json_schema=ANY_ORDER, any_order=True), ['{"b":2,"a":1}'], ['{"b":2}']),
    (guide("json_schema", json_schema=True, max_whitespace_cnt=1), ["[ 1]"], ["[  1]"]),
    (guide("json_schema", json_schema=True, excludes=["no"]), ['{"n":["o"]}'], ['"no"', '{"no":1}', '[["a no"]]']),
    (guide("json_schema", json_schema={"enum": ["yes", "no"]}, excludes=["no"]), ['"yes"'], ['"no"']),
    (guide("qwen_xml_parameter", json_schema=True), ["", "<parameter=a>b</parameter>"], ["<parameter=a>"]),
    (StructuralTag(json.dumps({"type": "structural_tag", **LEGACY})), ["a<f=a>1;b"], ["<f=a>x;"]),
    (Concat("[", Repeat(guide("tag", **tag("a")), separator=","), "]"), ["[a1;,a2;]"], ["[]"]),
]


@pytest.mark.parametrize(("given", "taken", "refused"), LANGUAGES)
def test_formats(given, taken, refused):
    assert [text for text in taken + refused if accepts(given, text)] == taken
    walk(matcher := CLIENT.compile(given).matcher(max_tokens=30), random.Random(0).choice, 31)
    assert matcher.is_finished


PROPERTIES = {"s": {"type": "string"}, "l": {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}}
ARGUMENTS = {"type": "object", "properties": PROPERTIES, "required": ["s", "l"]}
WRITTEN = {
    "json": '{"s": "x", "l": [1, 2]}',
    "qwen_xml": "<parameter=s>\nx\n</parameter>\n<parameter=l>\n[1, 2]\n</parameter>",
    "minimax_xml": '<parameter name="s">x</parameter>\n<parameter name="l">[1, 2]</parameter>',
    "minimax_m3_xml": "@<s>x@</s>@<l>@<item>1@</item>@<item>2@</item>@</l>".replace("@", "]<]minimax[>["),
    "deepseek_xml": '<@ name="s" string="true">x</@><@ name="l" string="false">[1, 2]</@>'.replace(
        "@", "\uff5cDSML\uff5cparameter"
    ),
    "deepseek_v4_1_xml": '<@ name="s" string="true">x</@><@ name="l" string="false">[1, 2]</@>'.replace(
        "@", "\uff5cDSML\uff5c parameter"
    ),
    "glm_xml": "<arg_key>s</arg_key>\n<arg_value>x</arg_value><arg_key>l</arg_key><arg_value>[1, 2]</arg_value>",
    "cohere_xml": (
        '<@ name="s" type="raw">x</@><@ name="l" type="list"><@ type="json">1</@><@ type="json">2</@></@>'
    ).replace("@", "cofl:value"),
    "kimi_k3_xml": (
        '<|open|>argument key="s" type="string"<|sep|>x<|close|>argument<|sep|>'
        '<|open|>argument key="l" type="array"<|sep|>[1, 2]<|close|>argument<|sep|>'
    ),
    "gemma": '{s:<|"|>x<|"|>,l:[1,2]}',
}


@pytest.mark.parametrize(("style", "text"), WRITTEN.items())
def test_styles(style, text):
    given = guide("json_schema", json_schema=ARGUMENTS, style=style)
    assert accepts(given, text)
    assert not any(accepts(given, wrong) for wrong in (text.replace("2", "1"), text.replace("2", "true"), text[:-1]))
    assert not accepts(guide("json_schema", json_schema=ARGUMENTS, style=style, excludes=["x"]), text)


@pytest.mark.parametrize("style", WRITTEN)
def test_recursive_and_open_schemas_have_no_dead_end(style):
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}, "any": {}}}
    compiled, rng = CLIENT.compile(guide("json_schema", json_schema=tree, style=style)), random.Random(0)
    for _ in range(5):
        random_text(compiled, rng)
        walk(matcher := compiled.matcher(max_tokens=200), rng.choice, 201)
        assert matcher.is_finished


@pytest.mark.parametrize("begins", [("<|a|>", "<|b|>"), ("<|a|>get_x", "<|a|>get_y"), ("<|a|>=<|b|>", "<|a|>=c")])
def test_a_special_token_may_start_a_tag(begins):
    tokens = [bytes([byte]) for byte in range(256)] + [b"", b"<|a|>", b"<|b|>"]
    client = MaskClient(Vocabulary(tokens, frozenset({256, 257, 258}), (256,)))
    allowed = client.compile(guide("triggered_tags", triggers=["<|"], tags=[*map(tag, begins)])).matcher()
    assert {tokens[one].decode() for one in allowed.allowed_tokens() if one > 256} == {begin[:5] for begin in begins}


HARMONY = ["<|call|>", "<|return|>", "<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
CALL, RETURN, CHANNEL, MESSAGE, END, START = range(256, 262)


@pytest.fixture(scope="module")
def harmony():
    tokens = [bytes([byte]) for byte in range(256)] + [name.encode() for name in HARMONY]
    return MaskClient(Vocabulary(tokens, frozenset(range(256, 262)), (CALL, RETURN)))


def specials_after(compiled, *pieces, max_tokens=None):
    matcher = compiled.matcher(max_tokens=max_tokens)
    for piece in pieces:
        for token in piece.encode() if isinstance(piece, str) else [piece]:
            matcher.advance(token)
    return {token for token in matcher.allowed_tokens() if token >= 256}, matcher


@pytest.mark.parametrize("max_tokens", [None, 18])
def test_a_tag_may_end_in_its_own_eos_token_and_no_other(harmony, max_tokens):
    call = {"type": "tag", "begin": "f:", "content": {"type": "json_schema", "json_schema": {"const": 1}}}
    compiled = harmony.compile(guide("tag", begin="f:", content=call["content"], end=["<|call|>", ".<|end|>"]))
    allowed, matcher = specials_after(compiled, "f:1", max_tokens=max_tokens)
    assert allowed == {CALL} and not matcher.is_complete
    with pytest.raises(TokenRejected):
        matcher.advance(RETURN)
    matcher.advance(CALL)
    assert matcher.is_finished and matcher.is_complete
    # EOS may not cut off what must still come, and outside a tag no literal takes it.
    unfinished = guide("sequence", elements=[call | {"end": "<|call|>"}, {"type": "const_string", "value": "!"}])
    for other in (unfinished, Concat("f:1", "<|call|>")):
        assert specials_after(harmony.compile(other), "f:1")[0] == set()


def test_a_stop_token_does_not_stand_for_the_eos_that_ends_a_tag(harmony):
    compiled = harmony.compile(guide("tag", begin="f:", content=const("1"), end=["<|call|>", "."]))
    matcher, masks = compiled.matcher(stop_token_ids=[START]), np.zeros((6, 9), np.int32)
    assert matcher.fill_draft_masks([*b"f:1", START], masks) == 3
    assert tokens_in(masks[3]) == [*b".<", CALL]
    assert matcher.fill_draft_masks([*b"f:1.", START], masks) == 5
    assert tokens_in(masks[4]) == [CALL, RETURN, START]


@pytest.mark.parametrize("content", [TEXT, {"type": "triggered_tags", "triggers": ["<a"], "tags": [tag("<a>")]}])
def test_free_text_ends_at_the_token_that_ends_its_tag(harmony, content):
    thought = {"type": "tag", "begin": token("<|start|>"), "content": content, "end": token("<|end|>")}
    matcher = harmony.compile(guide("sequence", elements=[thought, const("y")])).matcher()
    for token_id in (START, ord("x"), END):
        matcher.advance(token_id)
    assert matcher.allowed_tokens() == [ord("y")]


def test_free_text_and_regexes_take_special_tokens(harmony):
    browse = {"begin": "<|channel|>commentary to=browser", "content": {"type": "any_text"}, "end": "<|end|>"}
    compiled = harmony.compile(guide("triggered_tags", triggers=["<|channel|>commentary to="], tags=[browse]))
    turn = (CHANNEL, "commentary to=browser.open", MESSAGE, "{}", END, START, "assistant", CHANNEL, "final", MESSAGE)
    assert {CALL, RETURN} <= specials_after(compiled, *turn)[0]
    assert specials_after(compiled, *turn[:3])[0] == {CHANNEL, MESSAGE, END, START}
    assert specials_after(harmony.compile(guide("regex", pattern=r"a<\|channel\|>[a-z]+")), "a")[0] == {CHANNEL}
    # Their characters count as any others do.
    for short in (guide("regex", pattern=".{1,40}"), guide("any_text", max_chars=40)):
        assert specials_after(harmony.compile(short), "a" * 31)[0] == {CALL, RETURN, END, START}
    assert specials_after(harmony.compile(guide("json_schema", json_schema={"type": "string"})), '"')[0] == set()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: guide("any_text", exclude=["a"]), "#/format: `any_text` takes no `exclude`"),
        (lambda: guide("star", content={"type": "text"}), '#/format/content: `type` is "text"'),
        (lambda: guide("star", content={"type": ["or"]}), "#/format/content: `type` is"),
        (lambda: guide("tag", begin="a", content=TEXT), "needs `end`"),
        (lambda: guide("any_text", max_tokens=True), "#/format/max_tokens: .* an integer"),
        (lambda: guide("repeat", min=2, max=1, content=TEXT), "less than `min`"),
        (lambda: guide("json_schema", json_schema={"type": "int"}), "#/format/json_schema/type"),
        (lambda: guide("json_schema", json_schema={}, style="yaml"), "`style` must be one of"),
        (lambda: guide("triggered_tags", triggers=["<", "<f"], tags=[tag("<f>")]), "#/format/tags/0: .*exactly one"),
        (lambda: guide("const_string", value="\ud800"), "surrogate"),
        (lambda: StructuralTag({**LEGACY, "format": TEXT}), "takes no `format`"),
        (lambda: StructuralTag({"type": "regex", "format": TEXT}), "takes no `type`"),
        (lambda: StructuralTag("{"), "the structural tag is not JSON"),
        (lambda: StructuralTag("[]"), "must be an object"),
    ],
)
def test_errors(make, message):
    with pytest.raises(GuideError, match=message):
        CLIENT.compile(make())


def test_over_grpc(smol_tokenizer, service_target):
    with MaskClient(smol_tokenizer, target=service_target) as client:
        assert client.compile(calls()).matcher(prefix="So <f=a>12;").is_complete
        with pytest.raises(GuideError, match="#/format: `any_text` takes no `x`"):
            client.compile(guide("any_text", x=1))
