import contextlib
import re

import pytest

from compiler.texts import CLIENT, accepts, random_text
from gen_client import Grammar, GuideError, GuideTooLarge
from support.fuzzing import cases, damage_bytes

OBJECT = '{"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}'
LANGUAGES = [
    ('\ufeffroot ::= "a" # one\r\n  | "b" |\r\n', ["a", "b", ""], ["ab"]),
    (r'root ::= "\x41B\u00e9\U0001F600\"\\" [\]\-a-c^] [^\n] [^] .', ['ABé😀"\\-x\n\n'], ['ABé😀"\\dxxx']),
    ('root ::= "a"+? "b"{2} "c"{1,} "d"{0, -1} "e"{ 1 , 2 }', ["bbce", "aabbccdee"], ["bce", "bbceee"]),
    ('root ::= a-b_c.d\na-b_c.d ::= "x"\na-b_c.d ::= "y" (= "z")', ["y"], ["x", "yz"]),
    ('root ::= ("ab" | "c"){100000}', [], ["ab"]),
    ('root ::= TagDispatch(("<a>", x), ("aba", x))\nx ::= [0-9]', ["", "<a", "z<a>1aba2."], ["<a>", "ababa1"]),
    (
        'root ::= TagDispatch(("<a>", x), loop_after_dispatch=false, excludes=("no",))\nx ::= "1"',
        ["n<a>1"],
        ["<a>1.", "no"],
    ),
    (r'root ::= Regex("a+\\d", flags="i") Substring("x", "yz", "x")', ["Aa1", "a1yzx"], ["a1y", "a١"]),
    ('root ::= r "b"\nr[lazy, max_chars=3] ::= [a-z!]* "!"', ["ab!b"], ["a!!b", "abc!b"]),
    ("?start: a.b\n".replace("a.b", '_x -> y\n // c\n | "B"i\n!_x.2: "a".."c"~2..3 ["!"]'), ["ab", "ccc!", "b"], ["a"]),
    ('start: list{pair{"a", N}, ","}\nlist{x, s}: x (s x)*\npair{k, v}: k "=" v\nN: /[0-9]/', ["a=1,a=2"], ["a=1,"]),
    ('start: "a" \\\r\n "b" (\n"c"\n"d") |\n "e" // f\n | x\nx:\n "x"', ["abcd", "e", "x"], ["ab", ""]),
    ('start: r{"a"}\nr{x}: x | "(" r{x} ")"', ["((a))"], ["(a"]),
    ("start: N W\n%import common.INT -> N\n%import common (WORD)\nW: WORD", ["12ab"], ["12 ab"]),
    ('start: A b\nA: "a"\nb: "b"\n%extend A: "A"\n%override b: "c"', ["ac", "Ac"], ["ab"]),
    ('start: INT\n%import common.INT\n%extend INT: "x"', ["1", "x"], ["1x"]),
    ('start: A\nA: /[a-z]+/ & ~"if" & ~(/.*/ "x") | "0"', ["iff", "0"], ["if", "ax"]),
    (r"start: /[[:alpha:]]\x{41}(?<n>\/)/i 'q' /a.b/s", ["za/qa\nb"], ["1A/qa.b"]),
    (f'start: "f" %json {OBJECT} "."', ['f{"a": 1}.'], ['f {"a": 1}.', "f{}."]),
    ('start: "(" %lark {\nstart: "a"+\n%ignore " "\n} ")" "!"', ["(a a)!"], ["(a) !"]),
    ('start: Q\nQ: %regex {"substring_words": "to be, or not"}', ["be, or", ""], ["e, or", "to or"]),
    ('%llguidance {}\nstart: a "1"\na[stop="ab"]: /[a-z]*/', ["aab1"], ["abab1", "a1"]),
    ('start: a "1"\na[suffix="!", max_tokens=2]: /[a-z!]*/', ["ab!1"], ["abc!1", "!!1"]),
]


@pytest.mark.parametrize(("text", "good", "bad"), LANGUAGES)
def test_language(text, good, bad):
    assert [one for one in good + bad if accepts(Grammar(text), one)] == good


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('root ::= a\na ::= "x"  b', "line 2, column 12, in a: the rule b is not defined"),
        ('root ::= a | "y"\na ::= b\nb ::= "x" b', "line 3, column 1, in b: this rule can never finish"),
        ('root ::= ("a"\nb ::= "b"', "line 1, column 10, in root: this ( is never closed"),
        ('root ::= "a', 'column 10, in root: this " is never closed'),
        (r"root ::= [\d]", r"unknown escape \d"),
        ('root ::= "a"{3,2}', "minimum is above"),
        ('root[temperature=1] ::= "a"', "the option temperature is not supported"),
        ('root ::= Regex("a", dotall=true)', "the argument dotall is not supported"),
        ('main ::= "a"', "no rule 'root' to start from; name another with start=, such as 'main'"),
        ("root ::= <think>", "the token <think>, which this tokenizer does not have"),
        ('start: "a"\n\n  | B', "line 3, column 5, in start: the terminal B is not defined"),
        ('start: "a"\nstart: "b"', "line 2, column 1, in start: start is defined twice"),
        ("start: A\nA: /(a)\\1/", "line 2, column 4, in A: at position 3 of the pattern"),
        ('start: A\nA: "a" A', "holds itself"),
        ('start: A\nA: b\nb: "b"', "cannot hold a rule"),
        ("start: A\nA: <x>", "may stand in a rule, but not in a terminal"),
        ("start: A\n%declare A", "%declare"),
        ("start: A\n%import mine.A", "line 2, column 1, in %import: mine.A cannot be imported"),
        ("start: @other", "references to other grammars"),
        ('start: a::0\na::_ : "x"', "rules with a parameter"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', "allow_invalid_utf8"),
        ('start: %json {"type": 3}', "column 8, in start: at #/type"),
        ('start: a\na[lazy]: "(" a ")" | "x"', "in a: lazy, stop, suffix, max_tokens and max_chars need"),
        ("start[max_tokens=3]: /a*b/", "may end after any character"),
        ('start: /a(?=b)/ "b"', "needs text after its terminal"),
        ('start: /a(?!bc)/ "b"', "more than one character"),
        ("start: /(?!else)[a-z]+/", "to leave words out, write"),
        ('start: "b" /(?<!b)a/', "before its terminal"),
        ('start: /a(?!b)/ ("b" | "c")', "rules out a terminal"),
        ("start: /[a-z&&[^b]]/", "&& between classes"),
        ('start: t{"a", "b"}\nt{x}: x', "takes 1 arguments"),
        ('start: "a"\n  "b"', "line 2, column 3, in start: a new line starts with `name:` or `|`"),
        ('start: a\na: "a"\nb: "b" // \\\r\n\r\na "c"', "line 5, column 1, in b: a new line starts with"),
        ('root ::= "a b\nb ::= "x"', 'the " at line 1, column 10 runs into a later rule'),
        ("root ::= [a-z b\nb ::= [0-9] c", "the [ at line 1, column 10 runs into a later rule"),
        ("start: A B\nA: /a\nB: /b/", "the / at line 2, column 4 runs into a later rule"),
        ("root ::= 'a'", "double quotes"),
        ('root ::= "a" // b', "starts a comment with #"),
        ('root ::= itme\nitem ::= "a"', "itme is not defined; did you mean item?"),
        ('start: word\nWORD: "a"', "word is not defined; did you mean WORD?"),
        ('start: "a"\n%ignore WS', "WS is not defined; add %import common.WS"),
        ("start: INT\n%import comon.INT", "did you mean common.INT?"),
        ("", "it has no rules at all"),
    ],
)
def test_refusal(text, message):
    with pytest.raises(GuideError, match=re.escape(message)):
        CLIENT.compile(Grammar(text))


@pytest.mark.parametrize("text", ["root ::= " + "(" * 101, 'start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x'])
def test_limits(text):
    with pytest.raises(GuideTooLarge):
        CLIENT.compile(Grammar(text))


def test_a_long_chain_of_rules_needs_no_deep_stack():
    rules = "".join(f'r{number} ::= "a" r{number + 1} "b"\n' for number in range(2000))
    assert accepts(Grammar(f'{rules}r2000 ::= "."', start="r0"), "a" * 2000 + "." + "b" * 2000)


@pytest.mark.parametrize("syntax", ["gbnf", "lark"])
def test_damaged_grammars_are_refused_or_work(syntax):
    texts = [text.encode() for text, _, _ in LANGUAGES if ("::=" in text) == (syntax == "gbnf")]
    for random in cases(600):
        data = random.choice(texts)
        for _ in range(random.randint(1, 2)):
            data = damage_bytes(random, data, texts)
        with contextlib.suppress(GuideError):
            random_text(CLIENT.compile(Grammar(data.decode(errors="ignore"), syntax=syntax)), random, steps=10)
