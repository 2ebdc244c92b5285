"""Where a Lark terminal may end."""

import importlib.resources
import itertools
import re
from random import Random

import lark
import pytest

from compiler.texts import CLIENT, accepts
from gen_client import Concat, Grammar
from harness.corpus import own_grammars
from harness.walks import walk
from mask_service.automata.python_syntax import python_terminal
from mask_service.compiler.grammar.syntax.lark_terminals import LIBRARY, of_regex
from mask_service.limits import Limits
from support.fuzzing import cases

SPACES = '\nNAME: /[a-z]+/\nNUM: /[0-9]+(\\.[0-9]+)?/\n%ignore " "\n%ignore /\\/\\/.*/\n%ignore "\\n"'


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ('start: /[a-z]+/ "end"', ["xend"], ["end"]),
        ("start: NAME NAME" + SPACES, ["a b", " a\nb // c", "a//\nb"], ["ab", "a // b"]),
        ('start: "int" NAME | NAME "=" NAME' + SPACES, ["int x", "int=x"], ["intx"]),
        ('start: side "d" side\nside: NUM | NAME' + SPACES, ["3d6", "a d6", "3d x"], ["ad6", "3dx"]),
        ('start: NAME "=" (NUM ("h" | "m"))+' + SPACES, ["t=1h30m"], []),
        ('start: "v" NUM ("for" NAME)?' + SPACES, ["v1.2", "v1for x"], ["v1forx"]),
        ('start: NUM die | die | NAME\ndie: "d" NUM' + SPACES, ["3d6", "d 6"], []),
        ('start: (NAME ";" | "go" "to")+ "." "go" "to"' + SPACES, ["go to.goto", "a;go to.go to"], ["goto.go to"]),
        ('start: NAME* "end" NUM' + SPACES, ["a end 1", "end 1"], ["aend 1"]),
        ('start: "<" LONG ">"\nLONG: /.{0,300}audit.{0,400}/' + SPACES, ["< an audit >"], ["<" + "a" * 301 + "audit>"]),
        ('start: NUM ".." NUM NAME?' + SPACES, ["1..2", "1.5..2x"], ["1...2"]),
        ('start: "{" "}"' + SPACES, ["{ // }\n}"], ["{ // }"]),
        ('start: "a" " " "b"\n%ignore " "', ["a b", "a  b"], ["ab"]),
        ("start: W W\nW: /\\w+/\n%ignore /\\s/", ["é é"], ["éé"]),
        ('start: S ("," S)*\nS: /".*?"/', ['"a","b"'], ['"a"b"']),
        ("start: /\\/.*?\\/[a-z]*/", ["/a/", "/a/im"], ["/a/b/"]),
        ('start: (/\\?(?![a-z])/ | "!") NAME' + SPACES, ["? a", "!a"], ["?a"]),
        ("start: /0(?![1-9])/ /[0-9]/", ["00"], ["01"]),
        ('start: "x" A "y" | "z"\nA: /a/ & /b/\n%ignore " "', ["z"], ["xy", "x y"]),
        ('start: "x" B "y"\nB: A | "c"\nA: /a/ & /b/\n%ignore " "', ["xcy"], ["xy"]),
        ('start: start "x" | A | /(?!a)a/ | "z"\nA: /a/ & /b/', ["z", "zx"], ["", "x"]),
        ('start: /a(?!b)/ %lark {\nstart: /0(?![1-9])/ | /[0-9]x/\n}\n%ignore " "', ["a0", "a 1x"], ["a1"]),
        ('start: /a(?!b)/ %lark {\nstart: start "c" | "0"? "b"\n}\n%ignore " "', ["a bc"], ["abc"]),
        ('start: /a(?!b)/ %lark {\nstart: start "b" | /[0-9]+/\n}', ["a1b"], ["ab"]),
        ('start: /a(?!b)/ %lark {\nstart: /0(?![1-9])/? /[0-9]x/\n}\n%ignore " "', ["a00x", "a 1x"], ["a01x"]),
        ("start: /[(?<>)]/", ["(", "<"], ["P"]),
        ("start: /[:digit:]/", [":", "d"], ["0-9", "1"]),
        ("start: /[](?<[:digit:]\\x{41}](?<n>[[:word:]-~])/", ["]-", "1~", "A_"], ["P-", "1{"]),
        ('start: !<[97]> "b"', ["cb"], ["ab"]),
        ('start: call* TEXT\ncall: head "1"\nhead[lazy]: TEXT "<f"\nTEXT: /.*/', ["a<f1<", "<"], ["<f2", "a<f1<f"]),
    ],
)
def test_language(text, good, bad):
    assert [one for one in good + bad if accepts(Grammar(text), one)] == good


@pytest.mark.parametrize(
    "rest", ["", ' | WORD "!"\nWORD: /[a-z]+/\n%ignore " "', ' | EITHER\nEITHER: MORE | /[0-9]+/\n%ignore " "']
)
def test_a_terminal_of_30000_strings(rest):
    random = Random(0)
    names = ["".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=20)) for _ in range(30_000)]
    listed = " | ".join(f'"{name}"' for name in names)
    compiled = CLIENT.compile(Grammar(f'NAME: MORE | "x"\nMORE: {listed}\nstart: NAME ("," NAME)*{rest}'))
    assert accepts(compiled, f"{names[7]},x") and not accepts(compiled, names[7][:-1])


def test_one_grammars_barriers_mean_nothing_to_another():
    words = Grammar("start: NAME NAME" + SPACES)
    assert accepts(Concat(words, Grammar('start: "x" NAME' + SPACES)), "a bx c")


def test_a_lazy_terminal_ends_where_re_match_does():
    atoms = ["a", "b", ".", "(a|ab)", "(ab|a)", "(?!ab).", "(?<!a)b", "(?:b(?=a))"]
    texts = ["".join(letters) for size in range(6) for letters in itertools.product("ab", repeat=size)]
    for random in cases(200):
        parts = (f"(?:{random.choice(atoms)}){random.choice(['', '*?', '+?', '??', '*', '{1,2}?'])}" for _ in range(3))
        pattern = "".join(parts) + random.choice(["", "|b.*?a"])
        automaton = python_terminal(pattern, Limits())[0].compile_first_match(1000)
        expected = [text for text in texts if (found := re.match(pattern, text)) and found.end() == len(text)]
        assert list(filter(automaton.accepts, texts)) == expected, pattern


@pytest.mark.parametrize("path", [path for path in LIBRARY if "_STRING_" not in path])
def test_an_imported_terminal_is_the_librarys(path):
    name = path.partition(".")[2]
    pattern = lark.Lark(f"start: {name}\n%import {path}").get_terminal(name).pattern.to_regexp()
    assert of_regex(LIBRARY[path], Limits()).automaton(Limits()) == of_regex(pattern, Limits()).automaton(Limits())


def _lark_grammars():
    yield "lark.lark", (importlib.resources.files("lark") / "grammars/lark.lark").read_text()
    yield from ((entry.name, entry.schema.text) for entry in own_grammars() if entry.schema.syntax == "lark")


@pytest.mark.parametrize(("name", "text"), list(_lark_grammars()), ids=lambda value: value[:12])
def test_lark_takes_what_random_walks_write(name, text):
    parser, compiled, random = lark.Lark(text, lexer="dynamic_complete"), CLIENT.compile(Grammar(text)), Random(0)
    for budget in range(40, 48):
        tokens = walk(compiled.matcher(max_tokens=budget), random.choice)
        assert len(tokens) <= budget
        parser.parse(bytes(tokens[:-1]).decode())


@pytest.mark.parametrize("entry", own_grammars(), ids=lambda entry: entry.name)
def test_the_benchmarks_texts(entry):
    assert [text for text in entry.accept + entry.reject if accepts(entry.schema, text)] == entry.accept
