"""Random guides of every kind, over the characters of a real vocabulary."""

import json

from compiler.grammar.earley import random_grammar, written
from engine import samples
from gen_client import Choice, Concat, Grammar, Json, Regex, Repeat, Tag, Tagged, Text
from harness.corpus import own_grammars

CLASSES = [
    r"\w",
    r"\w",
    r"\S",
    ".",
    r"[^,\n]",
    "[a-z]",
    "[a-zé ]",
    "[^é]",
    "[а-я]",
    r"[\w ,]",
    "[A-Z]",
    "[^a]",
    "[a-m]",
]
COUNTS = ["", "+", "*", "{3}", "{1,4}", "{2,33}", "{30,40}", "{35,}", "{0,70}"]
LITERALS = [" ", " ?", ", ", "\n", "a", "é", "中", "A", r"\."]
WORDS = ["international", "12345678", "in", "inter", "yes", "no", "x9q", "café", "information", "zzqj", "a b", "done"]
COMMENTS = [r'"#" [^\n]* "\n"?', r'"//" [^\n]* "\n"', r'"/*" [^*]* "*/"', r'"--" [a-zé ]*']
BOOLEAN = {"type": "boolean"}


def random_pattern(random):
    def part():
        return random.choice(CLASSES) + random.choice(COUNTS) if random.random() < 0.65 else random.choice(LITERALS)

    return "".join(part() for _ in range(random.randint(1, 3)))


def language_with_comments(comment, operand='"(" ws sum ")" ws'):
    """Names may follow names, so that nearly every token can pass from leaf to leaf."""
    return f"""
root ::= ws (item ws)*
item ::= name "=" ws sum | name name* "{{" ws (item ws)* "}}" ws
sum ::= atom ([+-] ws atom)*
atom ::= name | [0-9]+ ws | name "(" ws sum ")" ws | {operand}
name ::= [a-zA-Z0-9_-]+ ws
ws ::= ([ \\n] | {comment})*
"""


def few_values(random, depth=2):
    """A schema with so few values that a unique array of them runs out."""
    match random.randrange(4 if depth == 0 else 9):
        case 0:
            return BOOLEAN
        case 1:
            return {"type": "integer", "minimum": random.choice([0, 9]), "maximum": random.choice([10, 11])}
        case 2:
            return {"enum": random.sample([*WORDS, None, 1, 1.5], random.randint(1, 3))}
        case 3:
            halves = {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5}
            return random.choice([halves, {"type": "string", "pattern": "^[aé]{0,2}$"}])
        case 4 | 5:
            members = {name: few_values(random, depth - 1) for name in random.sample("abc", random.randint(1, 3))}
            required = [name for name in members if random.random() < 0.7]
            return {"type": "object", "properties": members, "required": required, "additionalProperties": False}
        case 6 | 7:
            least = random.randrange(3)
            lengths = {"minItems": least, "maxItems": least + random.randrange(2)}
            return {"type": "array", "items": few_values(random, depth - 1), "uniqueItems": least < 2, **lengths}
    return {"anyOf": [few_values(random, depth - 1), few_values(random, depth - 1)]}


def unique_container(random):
    endless = [
        {"type": "string"},
        {"type": "integer"},
        {"type": "array", "items": BOOLEAN, "contains": {"const": True}},
    ]
    items = random.choice([few_values(random)] * 8 + [*endless, {"enum": WORDS}, {}])
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": random.choice([0, 0, 0, 1, 2, 4])}
    if random.random() < 0.15:
        names = random.choice([{}, {"propertyNames": {"enum": WORDS[:5]}}])
        schema = {"type": "object", "additionalProperties": schema, "minProperties": random.randrange(4), **names}
    return Json(schema, order=random.choice(["required", "any"]), **random.choice([{}, {"whitespace": ""}]))


def ambiguous_grammar(random):
    """Its words are of equal length in bytes, and may not be in tokens."""
    text = written(random_grammar(random), "gbnf").replace("start", "root")
    return Grammar(text.replace('"a"', '"done"').replace('"b"', '"1q3z"') if random.random() < 0.7 else text)


def grammar_with_json(random):
    schema = json.dumps(random.choice(list(samples.SCHEMAS.values())))
    return Grammar(f'start: sum\nsum: atom ("+" atom)*\natom: /[a-z]+/ | "(" sum ")" | value\nvalue: %json {schema}')


def any_guide(random):
    match random.randrange(13):
        case 12:
            # Searches, whose states nearly every character changes.
            pattern = random.choice(["[0-9a-f]{5}", "[a-z]{33}", "in(ter)?n", "é[^a]{3},"])
            keys = {"type": "object", "patternProperties": {pattern: BOOLEAN}, "additionalProperties": {"const": 1}}
            text = Concat(Text(until=random.choice(WORDS)), Regex(random_pattern(random)))
            return random.choice([Json(keys), Json({"type": "string", "not": {"pattern": pattern}}), text])
        case 0 | 1:
            return Concat(*(Regex(random_pattern(random)) for _ in range(random.randint(1, 3))))
        case 2:
            item = Regex(f"{random.choice(CLASSES)}|{random.choice(['éa', '[ ,][ab]', 'A+z'])}")
            return Concat(Repeat(item, min=random.choice([0, 2]), max=random.choice([3, 5000])), Choice(WORDS))
        case 3:
            return samples.random_guide(random, letters=(*WORDS, " ", "<t>"))
        case 4 | 5:
            return Json(samples.random_schema(random), order=random.choice(["required", "schema", "any"]))
        case 6 | 7:
            return unique_container(random)
        case 8:
            return ambiguous_grammar(random)
        case 9:
            operand = random.choice(['"(" ws sum ")" ws', r'"\"" [^"]* "\"" ws', '"é" sum "xé"'])
            return Grammar(language_with_comments(random.choice(COMMENTS), operand))
        case 10:
            return random.choice([grammar_with_json(random), random.choice(own_grammars()).schema])
    pattern = {"type": "string", "pattern": f"^{random_pattern(random)}$", "maxLength": random.choice([6, 34, 999])}
    return Tagged(Tag("<t>", Json(pattern), "</t>"), Tag("<u", Choice(WORDS), ">"))
