"""Reads a tool format from a chat template, by rendering turns whose names and values can be found again.

With the name N and the arguments A, one call might give `<calls><c>N A</c></calls>`, and two
`<calls><c>N A</c>, <c>N A</c></calls>`. What lies between the two, `</c>, <c>`, starts as the turn ends and ends as the
turn starts. So a call is `<c>N A</c>`, the separator is `, `, and the rest opens and closes the calls. Parameters are
split in the same way. Last, the format must write a turn of other values as the template does.
"""

import json
import os
import re
from dataclasses import replace
from typing import Any

from gen_client.guides.markup import MARKER, common_end, common_start
from gen_client.prompts.history import TemplateQuirks, with_calls_as
from gen_client.prompts.reasoning import TurnMarkers
from gen_client.prompts.template import ANSWER, ARGUMENTS, IDS, KEYS, NAMES, VALUES, ChatTemplate, calling
from gen_client.tools.arguments import Nested, Parameters, Spelling
from gen_client.tools.formats import NAMED_FORMATS, SHORT_ID, ToolFormat
from maskwire_proto.errors import GuideError

_NAME, _ARGUMENTS, _ID, _INDEX, _KEY, _VALUE = map(chr, range(0xE000, 0xE006))
_SLOTS = {_NAME: "{name}", _ARGUMENTS: "{arguments}", _ID: "{id}", _INDEX: "{index}"}
_STAND_INS = dict.fromkeys(NAMES, _NAME) | dict.fromkeys(IDS, _ID)
_STAND_INS |= dict.fromkeys(KEYS, _KEY) | dict.fromkeys(VALUES, _VALUE)
_MEMBER = rf"""\s*["']{_KEY}["']\s*:\s*["']{_VALUE}["']\s*"""
_OBJECT = re.compile(rf"\{{{_MEMBER},{_MEMBER}\}}")
_NUMBER = r"(?<![^\W_])\d+(?![^\W_])"
_SAMPLES: dict[str, tuple[Any, str]] = {
    "number": (7351, "7351"),
    "boolean": (True, "true|True"),
    "null": (None, "null|None"),
    "array": (["zqitem"], r"\[\s*(?P<quote>[^\s\[]*?)zqitem(?P=quote)\s*\]"),
    "object": ({"zqitem": 7351}, r"\{[^{]*zqitem[^}]*7351\s*\}"),
}
"""A value of each type but strings, and its spellings."""
_AWKWARD = 'x "y" <&>\nz'
_CHECKED: list[dict[str, Any]] = [
    {"a": _AWKWARD, "b": 12.5, "c": [{"d": "e", "f": [1]}, "g"], "h": False},
    {"i": {"j": True}},
]


def derived_format(template: ChatTemplate, markers: TurnMarkers) -> ToolFormat:
    if template.quirks is None:
        if template.ignores_calls:
            return NAMED_FORMATS["hermes"]
        raise refusal("it rejects a turn with calls, or reads them and writes none")
    derivation = _Derivation(template, template.quirks, markers)
    derived = _with_escapes(derivation.framed(derivation.checked_format()))
    # A row knows what its models write beside what their template does.
    for named in NAMED_FORMATS.values():
        if derived.call == named.call and derived.lead in (named.lead, *named.other_leads):
            return replace(derived, other_leads=(named.lead, *named.other_leads), other_middles=named.other_middles)
    return derived


def refusal(reason: str) -> GuideError:
    return GuideError(f"no tool format can be read from the chat template, since {reason}; give Tools a `format`")


def _with_escapes(form: ToolFormat) -> ToolFormat:
    """Where only strings stand in quotes they are Python's, even if the template escapes nothing in them."""
    if form.spelling is None or (parameters := form.spelling.parameters) is None or not parameters.raw_strings:
        return form
    (start, end), bare = parameters.delimiters("string"), parameters.delimiters("number")
    if parameters.nested or not any((start, end) == (bare[0] + quote, quote + bare[1]) for quote in "'\""):
        return form
    values = tuple(("string", *bare) if entry[0] == "string" else entry for entry in parameters.values)
    return replace(form, spelling=Spelling(replace(parameters, values=values, raw_strings=False), python=True))


def _loosely(text: str) -> str:
    """Without what tells JSON from Python, or one layout from another."""
    return re.sub(r"[\s\\]", "", text).replace("'", '"').lower()


class _Derivation:
    def __init__(self, template: ChatTemplate, quirks: TemplateQuirks, markers: TurnMarkers) -> None:
        self._template, self._quirks, self._markers = template, quirks, markers
        self._turn_end = ""
        turns = [template.turn_under(quirks, calling(*[ARGUMENTS] * count)) for count in (1, 2)]
        self._writes_eos = any(template.before_eos(turn) != turn for turn in turns)

    def _text(self, *calls: dict[str, Any]) -> str:
        """Only the calls: no reasoning before them, and nothing that ends every turn after them."""
        whole = self._template.turn_under(self._quirks, calling(*calls))
        if (close := self._markers.close) and close in whole.partition(NAMES[0])[0]:
            whole = whole.partition(close)[2]
        ending = self._template.plain_turn.partition(ANSWER)[2]
        if (text := self._template.before_eos(whole)) != whole:
            ending = self._template.before_eos(ending)
        if MARKER.search(shared := common_end(text, ending)):
            self._turn_end = shared
            return text.removesuffix(shared)
        last = re.search(rf"({MARKER.pattern})\s*\Z", text)
        if not self._writes_eos and last and MARKER.search(ending) and "/" not in last[1]:
            self._turn_end = last[1]
            return text[: last.start()]
        return text

    def _outline(self, *calls: dict[str, Any]) -> str:
        return re.sub("|".join(_STAND_INS), lambda found: _STAND_INS[found[0]], self._text(*calls))

    def framed(self, form: ToolFormat) -> ToolFormat:
        """With what the template puts around text, alone and before calls, if a trigger cannot do that work."""
        markers = self._markers
        framed = replace(
            form, answer_open=markers.answer_open, answer_close=markers.answer_close, preface=self._preface(form)
        )
        if framed.preface is None and form.trigger and not framed.answer_open:
            framed = replace(framed, preface=("", form.open))
        return framed if framed.is_framed or not form.trigger else form

    def _preface(self, form: ToolFormat) -> tuple[str, str] | None:
        (message,) = with_calls_as([{**calling(ARGUMENTS), "content": ANSWER}], self._quirks)
        before, _, after = self._template.turn(message, self._quirks).partition(ANSWER)
        start = form.lead.removeprefix(form.open)
        between, found, _ = after.partition(start + self._text(ARGUMENTS).removeprefix(form.lead))
        if close := self._markers.close:
            # Some templates write the text beside a call as its reasoning.
            whole = self._template.after_question(message, self._quirks).partition(ANSWER)[0]
            if whole.rstrip().endswith(self._markers.open):
                return None
            before = before.rpartition(close)[2]
        return (before if before.strip() else "", between) if found else None

    def checked_format(self) -> ToolFormat:
        one, two = self._outline(ARGUMENTS), self._outline(ARGUMENTS, ARGUMENTS)
        if _NAME not in one or one.count(_KEY) not in (2, 4) or one.count(_VALUE) != 2:
            raise refusal("it does not write a call's name, and each argument once")
        if found := _OBJECT.search(one):
            printed = self._template.turn_under(self._quirks._replace(string_arguments=False), calling(ARGUMENTS))
            spelling, written = Spelling(python=True) if f"'{KEYS[0]}'" in printed else None, found[0]
        else:
            spelling, written = self._parameters(one)
        one, two = (text.replace(written, _ARGUMENTS) for text in (one, two))
        numbers = re.findall(_NUMBER, one)
        first = 1 if "1" in numbers and "0" not in numbers else 0
        if str(first) in numbers and str(first + 1) in set(re.findall(_NUMBER, two)) - set(numbers):
            counts = (str(first), str(first + 1))
            one, two = (re.sub(_NUMBER, lambda n: _INDEX if n[0] in counts else n[0], text) for text in (one, two))
        # A template may close the calls only from the second on. Then the model is free to close one or not.
        after_one, after_two = (text.rpartition(_ARGUMENTS)[2].rstrip() for text in (one, two))
        late_close = after_two.removeprefix(after_one) if after_two.startswith(after_one) else ""
        if late_close:
            one, two = one.rstrip(), two.rstrip().removesuffix(late_close)
        backwards = self._text(dict(reversed(ARGUMENTS.items())))
        sorts_keys = backwards.find(KEYS[0]) < backwards.find(KEYS[1])
        turn_end = late_close + self._turn_end
        tool_format = replace(_split_calls(one, two), spelling=spelling, sorts_keys=sorts_keys, turn_end=turn_end)
        if self._quirks.short_ids:
            tool_format = replace(tool_format, id_pattern=SHORT_ID)
        calls = _CHECKED[: 1 if tool_format.separator is None else 2]
        expected, rendered = tool_format.write(calling(*calls)["tool_calls"], first), self._text(*calls)
        if _loosely(expected) != _loosely(rendered.rstrip().removesuffix(late_close)):
            raise refusal(f"it writes {rendered!r} where its simpler calls imply {expected!r}")
        return tool_format

    def _parameters(self, one: str) -> tuple[Spelling, str]:
        """With the text of the arguments in `one`."""
        pieces = re.split(f"[{_KEY}{_VALUE}]", one)
        if len(pieces) == 5:
            before, string_open, between, _, after = pieces
            string_close = common_start(between, after)
            ending = string_close = string_close.rstrip() or string_close
            after_second_key = ""
        else:
            # Each key comes again after its value, as the name of an element does.
            before, string_open, string_close, between, _, _, after = pieces
            ending = after_second_key = common_start(between, after).rstrip()
        separator, after = between.removeprefix(ending), after.removeprefix(ending)
        bare = self._outline({})
        head = common_start(before, bare) if _NAME in bare else before
        tail = common_end(after, bare.removeprefix(head)) if _NAME in bare else after
        empty = bare.removeprefix(head).removesuffix(tail)

        def member(value: Any) -> str:
            pieces = self._outline({KEYS[0]: value, KEYS[1]: VALUES[1]}).split(_KEY)
            if after_second_key:
                return pieces[1] if len(pieces) == 5 else ""
            return pieces[1].removesuffix(separator) if len(pieces) == 3 else ""

        awkward = member(_AWKWARD)
        is_raw = json.dumps(_AWKWARD) not in awkward and repr(_AWKWARD) not in awkward
        if not (string_open and string_close):
            raise refusal("nothing marks where a string starts and ends")
        values = {"string": (string_open, string_close) if is_raw else (string_open[:-1], string_close[1:])}
        start, is_kept, end = awkward.partition(_AWKWARD)
        if is_kept and (start, end) != values["string"]:
            values["wrapped"] = (start, end)
        texts, quote, nested, after_key = [], "", None, ""
        opening, close = before.removeprefix(head), after.removesuffix(tail)
        for kind, (value, pattern) in _SAMPLES.items():
            if found := list(re.finditer(pattern, text := member(value))):
                values[kind] = (text[: found[-1].start()], text[found[-1].end() :])
                texts.append(found[-1][0])
                quote = found[-1].groupdict().get("quote", quote)
            elif kind == "null":
                values[kind] = values["number"]
            elif kind == "array" and is_raw and (elements := _elements(member([VALUES[0]] * 2), values["string"])):
                nested, after_key, values[kind] = elements
            elif nested and (inner := f"{opening}zqitem{string_open}{_VALUE}{string_close}") in (
                text := member({"zqitem": VALUES[0]})
            ):
                start, _, end = text.partition(inner)
                values[kind] = (start, end.removeprefix(after_second_key and f"zqitem{after_second_key}")[len(close) :])
            else:
                raise refusal(f"it writes {value!r} as {text!r}")
        is_python = quote == "'" or not {"True", "None"}.isdisjoint(texts) or repr(_AWKWARD) in awkward
        quote = "" if quote in "\"'" else quote
        delimiters = tuple((kind, start.removeprefix(after_key), end) for kind, (start, end) in values.items())
        parameters = Parameters(
            opening, close, separator, empty, delimiters, is_raw, after_key, after_second_key, nested
        )
        return Spelling(parameters, is_python and not quote, quote), one.removeprefix(head).removesuffix(tail)


def _shared_characters(*texts: str) -> str:
    """Their common end. Unlike `common_end` it splits a tag, since an element's name stands where a key does."""
    return os.path.commonprefix([text[::-1] for text in texts])[::-1]  # noqa: RUF071


def _elements(text: str, string: tuple[str, str]) -> tuple[Nested, str, tuple[str, str]] | None:
    """From an array of two strings: what stands around an item, what only follows a key, and the array's delimiters."""
    if text.count(_VALUE) != 2:
        return None
    before, between, after = text.split(_VALUE)
    string_open, string_close = _shared_characters(before, string[0]), string[1]
    before, between = before.removesuffix(string_open), between.removeprefix(string_close).removesuffix(string_open)
    # An array mostly opens as a string does. Without this, the `>` that opens it could pass for its item's.
    item_open = _shared_characters(before.removeprefix(string[0]), between)
    item_close = between.removesuffix(item_open)
    delimiters = before.removesuffix(item_open), after.removeprefix(string_close + item_close)
    if not (string_open and item_open.strip() and all(delimiters)):
        return None
    return Nested(item_open, item_close), string[0].removesuffix(string_open), delimiters


def _split_calls(one: str, two: str) -> ToolFormat:
    places = [place for place, character in enumerate(one) if character in _SLOTS]
    before, core, after = one[: places[0]], one[places[0] : places[-1] + 1], one[places[-1] + 1 :]
    if two.count(_ARGUMENTS) < 2:
        start, end, separator = before.lstrip(), after.rstrip(), None
    elif found := re.fullmatch(f"{re.escape(before + core)}(.*){re.escape(core + after)}", two, re.DOTALL):
        end = common_start(found[1], after).rstrip()
        start = common_end(found[1].removeprefix(end), before).lstrip()
        separator = found[1].removeprefix(end).removesuffix(start)
    else:
        raise refusal("it does not write two calls alike")
    call = "".join(_SLOTS.get(character, character) for character in start + core + end)
    return ToolFormat(call, before.removesuffix(start), separator, after.removeprefix(end))
