"""Tiny vocabularies, and guides over the characters that they hold."""

import itertools
from random import Random

from automata.sampling import random_regex
from gen_client import AnyOf, Choice, Concat, Json, Regex, Repeat, Tag, Tagged, Text, Vocabulary

CONTINUATIONS = [bytes([byte]) for byte in range(0x80, 0xC0)]
JSON_PIECES = [*'{}[]"":,, \n-.012aabé😀\\', '{"', '":', '",', ',"', '"]', '"}', "true", "null", "\\u00", "61", "e9"]
JSON_LETTERS = '{}[]":, \n-.0123456789\\/abcdeflnrstuAE'


def vocabulary(texts, specials=(), eos_count=1, drops_first_space=False):
    """It also has an unused id, and EOS tokens that are spelled like text."""
    tokens = [b"", *(text if isinstance(text, bytes) else text.encode() for text in [*texts, *specials])]
    special_ids = range(len(tokens) - len(specials), len(tokens) + eos_count)
    tokens += [b"a"] * eos_count
    return Vocabulary(tokens, frozenset(special_ids), tuple(special_ids[-eos_count:]), drops_first_space)


def fragments(random, pieces, count, most_pieces=3):
    """Slices of joined pieces, so that tokens span lexemes and split characters."""
    found = []
    for _ in range(count):
        data = "".join(random.choices(pieces, k=random.randint(2, most_pieces))).encode()
        found.append(data[random.choice([0, 0, 0, 1]) : len(data) - random.choice([0, 0, 0, 1])] or data)
    return found


def text_vocabularies():
    random, pieces = Random(0), [*"aabb é😀<>", "<t>"]
    every_byte = [*"ab <t>c", b"\xc3", b"\xf0", *CONTINUATIONS, *fragments(random, pieces, 50)]
    return {
        "split characters": vocabulary(every_byte, ["<t>", "ab", "é"], eos_count=2),
        "dropped space": vocabulary([*every_byte, "  ", " a", " b "], ["<t>", " a"], drops_first_space=True),
        "whole characters": vocabulary([*"abé <t>", *fragments(random, pieces, 50)], ["<t>"], eos_count=3),
        "no b": vocabulary([*"a😀<t>", " a", *fragments(random, pieces, 30)], ["b"], drops_first_space=True),
    }


def json_vocabularies():
    random = Random(0)
    escapes = ["\\ud83d", "\\uDE00", "\\ud8", "3d\\ude", "\\u00e9", '\\"']
    several_values = ['"a":', '"a","a"', '"b":1,"b"', "1,1", "1,2]"]
    spanning = [*fragments(random, JSON_PIECES, 110, 4), *escapes, *several_values]
    every_byte = [*JSON_LETTERS, b"\xc3", b"\xf0", *CONTINUATIONS, *spanning]
    return {
        "split characters": vocabulary(every_byte, ['"'], eos_count=2),
        "no escapes": vocabulary([*'{}[]":, -.012abétruenl', *spanning], drops_first_space=True),
        "no objects": vocabulary([*JSON_LETTERS[1:], *spanning]),
    }


def dense_vocabulary(lead=""):
    """Enough tokens stay inside a string that its masks are a shared bitset with corrections.

    With the `lead` `","` they stay inside the next string.
    """
    inside = ["".join(letters) for size in (2, 3, 4) for letters in itertools.product("ab1 ,:", repeat=size)]
    closing = [f'{word}"{rest}' for word in ("", "a", "ab", "b1") for rest in ("", ":", ",", "]", "}", ',"a', ',"a"')]
    opening = [f'{lead}"{word}' for lead in ("", ",", "[", "{", ":") for word in ("a", "ab", 'a"', 'ab":', 'b","b"')]
    return vocabulary([*JSON_LETTERS, "é", *(lead + word for word in inside), *closing, *opening])


def vocabulary_of_kinds():
    """Tokens mostly keep to a few kinds of character, as real ones do."""
    random, letters = Random(0), [*'abzAZ09 .-"\\\né\xa0\u2028\u3000中😀']
    groups = ["abz", "abAZ", "09", "ab09 ", " .-", "aé中😀", "é\xa0\u2028\u3000", "".join(letters)]
    words = [word for group in groups for word in fragments(random, group, 220, 5)]
    leads = [bytes([byte]) for byte in b"\xc2\xc3\xe2\xe3\xe4\xed\xf0\xf4"]
    never_characters = [b"a\xed\xa0", b"a\xf4\x90", b"a\xc0"]
    return vocabulary([*letters, *leads, *never_characters, *CONTINUATIONS, *words])


def random_guide(random, depth=2, letters=("a", "a", "b", "b", " ", "é", "<t>"), token_limits=(None, 0, 1, 2, 3)):
    def word(least=0):
        return "".join(random.choices(letters, k=random.randint(least, 3)))

    def part():
        return word() if random.random() < 0.3 else random_guide(random, depth - 1, letters, token_limits)

    match random.randrange(9 if depth else 3):
        case 0:
            counts = ("*", "+", "?", "{2}", "{0,2}", "{2,5}", "{3,}")
            return Regex(random_regex(random, [*(f"(?:{x})" for x in letters), ".", "[^a]"], counts=counts, depth=2))
        case 1:
            return Choice([word() for _ in range(random.randint(1, 4))])
        case 2:
            excluding = [word(1) for _ in range(random.choice([0, 0, 1, 2]))]
            return Text(word() or None, random.choice(token_limits), excluding=excluding)
        case 3 | 4:
            return Concat(*(part() for _ in range(random.randint(1, 3))))
        case 5:
            return AnyOf(*(part() for _ in range(random.randint(1, 3))))
        case 6 | 7:
            least = random.choice([0, 0, 1, 1, 2, 3])
            most = random.choice([None, None, least, least + 1, least + 2])
            endless = most is None and random.random() < 0.2
            return Repeat(part(), separator=random.choice(["", word()]), min=least, max=most, endless=endless)
    tags = [Tag(word(1), part(), word()) for _ in range(random.randint(1, 3))]
    return Tagged(*tags) if random.random() < 0.8 else tags[0]


def _string(**keywords):
    return {"type": "string", **keywords}


def _array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def _object(properties="", **keywords):
    named = dict.fromkeys(properties, _SMALL) if isinstance(properties, str) else properties
    return {"type": "object", "properties": named, **keywords}


_SMALL = {"type": "integer", "minimum": 0, "maximum": 2}
_SELF = {"$ref": "#"}
SCHEMAS = {
    "anything": {},
    "number": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 21},
    "constants": {"enum": ["a", "ab", "é", "😀", "", 1, 10, 1.5, None, [1], {"a": True}]},
    "counted string": _array(_string(minLength=2, maxLength=4)),
    "long string": _string(minLength=9, maxLength=14),
    "counted pattern": _array(_string(pattern="^(ab)+$", minLength=3, maxLength=7)),
    "wide pattern": _array(_string(pattern='^[é😀"\n]a?[^a]$')),
    "pattern in parts": _array(_string(pattern='^([a"é]{1,200}\n){1,200}[^a]{0,300}$')),
    "escapes only": _string(pattern="^[\x01🦜]{2}$"),
    "tuple": {"type": "array", "prefixItems": [_string(), _SMALL], "items": {"const": True}, "maxItems": 4},
    "contains": _array(_SMALL, contains={"const": 1}, minContains=2, maxContains=3, maxItems=4),
    "unique strings": _array(_string(), uniqueItems=True),
    "unique short strings": _array(_string(pattern="^[abé]{0,2}$"), uniqueItems=True, minItems=3),
    "unique letters": _array(_string(maxLength=1), uniqueItems=True),
    "unique numbers": _array({"type": "integer", "minimum": 0, "maximum": 12}, uniqueItems=True),
    "unique constants": _array({"enum": ["a", "ab", "1", 1, True, None, "😀"]}, uniqueItems=True, minItems=2),
    "members": _object({"a": _SMALL, "ab": _string(), "é": {}, "b": False, '"': _SMALL}, required=["ab"]),
    "open object": _object({"a": _SMALL, "ab": _SMALL, "é😀": _SMALL}, additionalProperties={"const": True}),
    "counted keys": _object("ab1", minProperties=2, maxProperties=2),
    "distinct keys": _object("a", additionalProperties=_SMALL, minProperties=4),
    "few keys": _object("a", propertyNames={"pattern": "^[ab]a?$"}, additionalProperties=_SMALL, minProperties=3),
    "short keys": _object("ab", propertyNames={"maxLength": 1}, additionalProperties=_SMALL),
    "key patterns": _object("a", patternProperties={"^a": _SMALL, "b$": {"const": 1}}, additionalProperties=False),
    "dependencies": _object("ab12", dependentRequired={"1": ["a"], "b": ["2"]}, maxProperties=3, minProperties=1),
    "one key of two": _object("ab1", oneOf=[{"required": ["a"]}, {"required": ["1"]}]),
    "some key": {"type": "object", "additionalProperties": _SMALL, "not": {"additionalProperties": {"const": 0}}},
    "rival objects": {"anyOf": [_object("ab", required=["b"]), _object("a1", additionalProperties=_string())]},
    "rival arrays": {"anyOf": [_array(_string(), uniqueItems=True), _array(_string(maxLength=1), maxItems=3)]},
    "ambiguous recursion": {"anyOf": [_object({"a": _SELF}), _object({"a": _SELF, "b": _SMALL}, required=["b"])]},
    "nested arrays": {"anyOf": [_array(_SELF, maxItems=2), _array(_SELF, minItems=3), _SMALL]},
}


STRING_SCHEMAS = ["counted string", "long string", "unique strings", "open object", "distinct keys", "rival arrays"]


def json_guides(name):
    schema = SCHEMAS[name]
    return [
        Json(schema, whitespace=" ?", order="schema"),
        *(Json(schema, whitespace="", order=o) for o in ("required", "any")),
    ]


def random_schema(random, depth=2):
    """The schemas above inside and beside each other, so that one token meets several of their frames."""
    if depth == 0 or random.random() < 0.2:
        return random.choice([schema for schema in SCHEMAS.values() if "$ref" not in str(schema)])
    first, second = random_schema(random, depth - 1), random_schema(random, depth - 1)
    return random.choice(
        [
            {"anyOf": [first, second]},
            _array(first, minItems=random.randrange(3)),
            _object({"a": first, "ab": second}, required=random.sample(["a", "ab"], random.randrange(3))),
            _object({"b": first}, additionalProperties=second, minProperties=random.randrange(4)),
        ]
    )


def wordy_vocabulary():
    """Heads and tails as real tokens have them, some very long, and some that start or end inside a character."""
    random, tokens = Random(0), {bytes([byte]) for byte in range(256)}
    for _ in range(2500):
        letters = random.choice(["abmz"] * 6 + ["abé", "аяб", "中文", "aA", ',. \n"\\a', "😀\u0301a"])
        tail = "".join(random.choices(letters, k=random.choice([1, 2, 3, 4, 5, 8, 31, 32, 33, 45])))
        text = (random.choice(["", " ", " ", " A", "A", ".", ",", "é"]) + tail).encode()
        tokens.add(text[random.random() < 0.02 : len(text) - (random.random() < 0.1)])
    return Vocabulary([*sorted(filter(None, tokens)), b"</s>"], frozenset(), (len(list(filter(None, tokens))),))
