r"""Searches a text that is still growing, with `re` itself.

`\d+\.?\d*` matches "123" in "123", but the next token may lengthen that, and `re` cannot say so. We append a sentinel
to the text and rewrite the pattern so that any attempt to look past the text succeeds at once, by consuming the
sentinel. `re` tries the paths in its usual order. If the first to succeed consumed the sentinel, later text could
change the outcome. If it did not, no path that outranks it can ever succeed. PCRE calls this hard partial matching.
"""

import functools
import importlib
import platform
import re
from typing import Any

# The parser and compiler behind `re`. Using them, and not a parser of our own, keeps its exact dialect. They are
# private, so `partial_pattern` first tries them on known cases, and a kind of item that we do not know is an error.
_parser: Any = importlib.import_module("re._parser")
_compiler: Any = importlib.import_module("re._compiler")

SENTINEL = "\0"
"""Any character would do: it is known by being last."""

_Item = tuple[Any, Any]
_ATOMS = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.ANY, _parser.IN, _parser.CATEGORY)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_LOOKAROUNDS = (_parser.ASSERT, _parser.ASSERT_NOT)
_CONTEXTUAL = (*_LOOKAROUNDS, _parser.AT, _parser.GROUPREF, _parser.GROUPREF_EXISTS)
_END = (_parser.AT, _parser.AT_END_STRING)
_ANCHORS_LOOKING_BACK = (_parser.AT_BEGINNING, _parser.AT_BEGINNING_STRING)
_ANCHORS_LOOKING_AHEAD = (_parser.AT_END_STRING, _parser.AT_BOUNDARY, _parser.AT_NON_BOUNDARY)
# A pattern, a text, and what `search` must give. Between them they hold every kind of item that is rewritten.
_KNOWN_CASES = (
    (r"\d+\.?[^x]*", "a12", (1, None)),
    (r"(?i:a|bc)+?.\b", "-Bcd ", (1, 4)),
    (r"(?>a+)b*+$", "aab\n", (0, None)),
    (r"(?<=x)(a)\1(?(1)b|c)(?!d)", "xaab", (1, None)),
    (r"(?<=x)(a)\1(?(1)b|c)(?!d)", "xaabe", (1, 4)),
)


def partial_pattern(pattern: str | re.Pattern[str]) -> "PartialPattern":
    _check_re()
    return PartialPattern(pattern)


@functools.cache
def _check_re() -> None:
    for pattern, text, expected in _KNOWN_CASES:
        try:
            partial = PartialPattern(pattern)
            is_right = partial.search(text, 0) == expected and partial.may_have_matched(text, 0, 0)
        except Exception as error:
            raise _re_changed(f"rewriting {pattern!r} fails") from error
        if not is_right:
            raise _re_changed(f"rewriting {pattern!r} changes its matches")


def _re_changed(symptom: str) -> RuntimeError:
    return RuntimeError(
        f"stops rely on the internals of `re`, which have changed in Python {platform.python_version()} ({symptom}): "
        "upgrade maskwire, or use an older Python"
    )


class PartialPattern:
    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        try:
            self.exact = re.compile(pattern)
        except re.error as error:
            raise ValueError(f"the stop {pattern!r} is not a regex ({error}); re.escape() makes one of text") from error
        tree = _parser.parse(self.exact.pattern, self.exact.flags)
        self._state = tree.state
        self.least_width: int = tree.getwidth()[0]
        self.looks_around = any(op in (*_LOOKAROUNDS, _parser.AT) for op, _ in _walk(tree))
        self._partial: re.Pattern[str] = _compiler.compile(self._rewrite(tree))
        self._landmark = self._last_landmark(list(tree))

    def search(self, text: str, start: int) -> tuple[int, int | None]:
        """Where the earliest match from `start` on can begin, and its end if no further text can change it."""
        match = self._partial.search(text + SENTINEL, start)
        if match is None or match.start() > len(text):
            return len(text), None
        return match.start(), match.end() if match.end() <= len(text) else None

    def may_have_matched(self, text: str, start: int, searched: int) -> bool:
        """False only if there is no match from `start` on, given that this was False for the first `searched` chars.

        It reads the new text only, where `search` reads all of an open `<answer>.*?</answer>` again.
        """
        if self._landmark is None:
            return True
        landmark, offset, width = self._landmark
        return landmark.search(text, max(start + offset, searched - width)) is not None

    def _last_landmark(self, items: list[_Item]) -> tuple[re.Pattern[str], int, int] | None:
        """The last short part that every match holds, the least text before it, and its greatest width."""
        while any(is_group := [op is _parser.SUBPATTERN and value[1:3] == (0, 0) for op, value in items]):
            at = is_group.index(True)
            items[at : at + 1] = items[at][1][3]
        part: list[_Item] = []
        while items:
            item = items.pop()
            if self._sequence(item).getwidth()[1] <= 100 and not any(op in _CONTEXTUAL for op, _ in _walk(item)):
                part.insert(0, item)
            elif self._sequence(*part).getwidth()[0] > 0:
                items.append(item)
                break
            else:
                part = []
        least, most = self._sequence(*part).getwidth()
        return (_compiler.compile(self._sequence(*part)), self._sequence(*items).getwidth()[0], most) if least else None

    def _sequence(self, *items: _Item) -> Any:
        return _parser.SubPattern(self._state, list(items))

    def _either(self, *branches: list[_Item]) -> _Item:
        return _parser.BRANCH, (None, [self._sequence(*branch) for branch in branches])

    def _rest(self, most: int) -> list[_Item]:
        """Consumes what is left, the sentinel included, if that is at most `most` characters."""
        anything = (_parser.SUBPATTERN, (None, re.DOTALL.value, 0, self._sequence((_parser.ANY, None))))
        return [(_parser.POSSESSIVE_REPEAT, (0, min(most, _parser.MAXREPEAT), self._sequence(anything))), _END]

    def _rewrite(self, items: Any) -> Any:
        return self._sequence(*(self._rewrite_item(op, value) for op, value in items))

    def _rewrite_item(self, op: Any, value: Any) -> _Item:
        item = (op, value)
        if op in _ATOMS:
            return self._either(self._rest(1), [item])
        if op is _parser.BRANCH:
            return op, (None, [self._rewrite(branch) for branch in value[1]])
        if op is _parser.SUBPATTERN or op in _REPEATS:
            return op, (*value[:-1], self._rewrite(value[-1]))
        if op is _parser.ATOMIC_GROUP:
            return op, self._rewrite(value)
        if op is _parser.GROUPREF_EXISTS:
            group, yes, no = value
            return op, (group, self._rewrite(yes), no and self._rewrite(no))
        if op is _parser.GROUPREF:
            within_text = (_parser.ASSERT_NOT, (1, self._sequence(_END)))
            return self._either([item, within_text], self._rest(max(1, self._state.groupwidths[value][1])))
        if op in _LOOKAROUNDS and value[0] > 0:
            inner = self._rewrite(value[1])
            return self._either([(_parser.ATOMIC_GROUP, inner), _END], [(op, (1, inner))])
        if op in _LOOKAROUNDS:
            inside = list(_walk(item))
            if any((o in _LOOKAROUNDS and v[0] > 0) or (o is _parser.AT and v is _parser.AT_END) for o, v in inside):
                raise ValueError(f"a stop cannot look ahead inside a look-behind: {self.exact.pattern!r}")
            return self._either(self._rest(int(any(o is _parser.AT for o, _ in inside))), [item])
        if op is _parser.AT and value is _parser.AT_END:
            # Without MULTILINE, `$` also holds before a newline that ends the text, and this one may not stay last.
            before_last_newline = [(_parser.ASSERT_NOT, (1, self._sequence(item))), (_parser.LITERAL, ord("\n"))]
            return self._either(self._rest(1), [*before_last_newline, *self._rest(1)], [item])
        if op is _parser.AT and value in _ANCHORS_LOOKING_AHEAD:
            return self._either(self._rest(1), [item])
        if op is _parser.FAILURE or (op is _parser.AT and value in _ANCHORS_LOOKING_BACK):
            return self._either(self._rest(0), [item])
        raise _re_changed(f"{self.exact.pattern!r} holds the unknown item {op} {value}")


def _walk(node: Any) -> Any:
    """Every item in or under `node`."""
    if isinstance(node, tuple) and len(node) == 2 and isinstance(node[0], type(_parser.LITERAL)):
        yield node
    if isinstance(node, tuple | list | _parser.SubPattern):
        for child in node:
            yield from _walk(child)
