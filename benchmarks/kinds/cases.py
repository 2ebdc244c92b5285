"""A small and a large guide of each kind, with a text that it allows and the same guide as each peer takes it.

Every call makes other guides, so that no engine's cache holds them.
"""

import json
import re
from typing import NamedTuple

from benchmarks.large_guides import tool
from gen_client import Choice, Grammar, Json, Quote, Regex, StructuralTag, Tag, Tagged, Tools
from harness.workload import WORDS, made_up

_ARGUMENTS = {"string": "the usual place", "integer": 12, "boolean": True}


_FORMATTED = [
    ("date", "2027-01-02"),
    ("date-time", "2027-01-02T09:30:00Z"),
    ("email", "maria.lopez@example.org"),
    ("ipv4", "203.0.113.7"),
    ("uuid", "3f2b8c1e-9a4d-4e7f-b5c6-0d1e2f3a4b5c"),
    ("hostname", "api.example.org"),
]


class Sample(NamedTuple):
    guide: object
    text: str
    for_peers: dict
    """One of `regex`, `schema`, `gbnf`, `pieces` of a source, or `tags`, a list of (begin, schema, end)."""


def _names(rng, count):
    return [f"{rng.choice(WORDS)}_{rng.getrandbits(20):x}" for _ in range(count)]


def _prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def _fields(rng, count):
    parts = [(r"[A-Z][a-z]{2,20}", "Lisbon"), (r"\d{4}-\d\d-\d\d", "2027-01-02"), (r"[^,\n]{1,60}", _prose(rng, 6))]
    parts += [(r"\w+@\w+\.(com|org)", "maria@example.org"), (r"-?\d+(\.\d{1,4})?", "-31.25")]
    return [(name, *rng.choice(parts)) for name in _names(rng, count)]


def regex(rng, is_large):
    chosen = _fields(rng, 40 if is_large else 3)
    pattern = ",".join(f"{name}={part}" for name, part, _ in chosen)
    return Sample(Regex(pattern), ",".join(f"{name}={text}" for name, _, text in chosen), {"regex": pattern})


def _object_of(members):
    """From each key's schema and value."""
    properties = {name: inner for name, (inner, _) in members.items()}
    whole = {"type": "object", "properties": properties, "required": list(members), "additionalProperties": False}
    return Sample(Json(whole), json.dumps({name: value for name, (_, value) in members.items()}), {"schema": whole})


def patterns(rng, is_large):
    return _object_of(
        {
            name: (
                {"type": "string", "pattern": f"^{name}={part}$", "maxLength": rng.randint(80, 200)},
                f"{name}={text}",
            )
            for name, part, text in _fields(rng, 20 if is_large else 1)
        }
    )


def formats(rng, is_large):
    chosen = ((name, *rng.choice(_FORMATTED)) for name in _names(rng, 20 if is_large else 1))
    return _object_of({name: ({"type": "string", "format": form}, text) for name, form, text in chosen})


def choice(rng, is_large):
    options = [f"{name} {_prose(rng, 2)}" for name in _names(rng, 2000 if is_large else 5)]
    return Sample(Choice(options), rng.choice(options), {"regex": "|".join(options)})


def schema(rng, is_large):
    members = {name: made_up(rng) for name in _names(rng, 15 if is_large else 1)}
    return _object_of({name: (inner, json.loads(text)) for name, (inner, text) in members.items()})


def grammar(rng, is_large):
    names = _names(rng, 100 if is_large else 4)
    rules = [
        f'root ::= (({" | ".join(f"call-{n}" for n in range(len(names)))}) ";\\n")+',
        'sum ::= atom ((" + " | " * ") atom)*',
        'atom ::= [0-9]+ | [a-z]+ | "\'" [^\']* "\'" | "(" sum ")"',
        *(f'call-{n} ::= "{name}(" sum (", " sum){{0,{n % 4 + 1}}} ")"' for n, name in enumerate(names)),
    ]
    text = "".join(f"{name}((price + 12) * unit, '{_prose(rng, 5)}');\n" for name in rng.sample(names, 4))
    return Sample(Grammar("\n".join(rules)), text, {"gbnf": "\n".join(rules)})


def _calls(rng, is_large):
    """Tools, their calls as tags, and a text with one call."""
    tools = [tool(rng) for _ in range(100 if is_large else 2)]
    functions = [one["function"] for one in tools]
    tags = [
        (f'<tool_call>\n{{"name": "{f["name"]}", "arguments": ', f["parameters"], "}\n</tool_call>") for f in functions
    ]
    begin, parameters, end = rng.choice(tags)
    arguments = {
        name: _ARGUMENTS.get(one.get("type")) or one["enum"][0] for name, one in parameters["properties"].items()
    }
    return tools, tags, f"{_prose(rng, 20)}\n{begin}{json.dumps(arguments)}{end}"


def triggered(tags):
    listed = [{"begin": b, "content": {"type": "json_schema", "json_schema": s}, "end": e} for b, s, e in tags]
    return {"type": "structural_tag", "format": {"type": "triggered_tags", "triggers": [trigger(tags)], "tags": listed}}


def trigger(tags):
    return re.match(r"<tool_call>|<", tags[0][0])[0]


def structural_tag(rng, is_large):
    _, tags, text = _calls(rng, is_large)
    return Sample(StructuralTag(triggered(tags)), text, {"tags": tags})


def tools(rng, is_large):
    given, tags, text = _calls(rng, is_large)
    return Sample(Tools(given, format="hermes"), text, {"tags": tags})


def tagged(rng, is_large):
    bodies = {name: made_up(rng) for name in _names(rng, 20 if is_large else 1)}
    tags = [(f"<{name}>", inner, f"</{name}>") for name, (inner, _) in bodies.items()]
    name = rng.choice(list(bodies))
    text = f"{_prose(rng, 20)} <{name}>{bodies[name][1]}</{name}> {_prose(rng, 10)}"
    return Sample(Tagged(*(Tag(begin, Json(inner), end) for begin, inner, end in tags)), text, {"tags": tags})


def quote(rng, is_large):
    words = [f"{word}{rng.choice(['', 's', 'ed', ','])}" for word in rng.choices(WORDS, k=10_000 if is_large else 200)]
    source = " ".join(words)
    return Sample(Quote(source), " ".join(words[100:130]).rstrip(","), {"pieces": re.findall(r"\w+|\W", source)})


KINDS = {
    "Regex": regex,
    "Choice": choice,
    "JSON": schema,
    "JSON patterns": patterns,
    "JSON formats": formats,
    "Grammar": grammar,
    "Structural tag": structural_tag,
    "Tools": tools,
    "Tagged text": tagged,
    "Quote": quote,
}
