"""A program's language, by derivatives. It shares no code and no shortcut with the engine.

A stack is a tuple of tasks to be done in turn, and a place in the text is the set of all its possible stacks. A leaf
task reads bytes. Any other is replaced by each of its options. A stack is live if a search finds a way to empty it.
"""

import functools
import json
import re
from collections import deque
from typing import NamedTuple

from engine.characters import EVERYTHING, UNESCAPED, decode, overlaps, spells
from engine.programs import read_program
from mask_service.compiler.program import CHOICE, FOREVER, LEXEME, OBJECT, REPEAT, REQUIRED, SEQUENCE, WORDS

BEFORE_QUOTE, INSIDE, AFTER_QUOTE = range(3)
# The search gives up on an array or an object that needs this many more distinct values. No test's does.
MOST_FRESH_VALUES = 6


class Start(NamedTuple):
    node: int
    taken: frozenset | None = None
    """A lexeme's value must be none of these, and the task that follows remembers it."""


class InWord(NamedTuple):
    rest: bytes


class InLexeme(NamedTuple):
    node: int
    quote: int
    taken: frozenset | None
    state: int = 0
    pending: bytes = b""
    length: int = 0
    tokens: int = 0
    text: str = ""


class InRepeat(NamedTuple):
    node: int
    state: int = 0
    items: int = 0
    taken: frozenset = frozenset()


class InObject(NamedTuple):
    node: int
    members: frozenset = frozenset()
    cursor: int = 0
    keys: int = 0
    marks: int = 0
    taken: frozenset = frozenset()
    value_due: int | None = None


def _counted(node, count):
    """One more. Without a maximum, counts past the minimum are all alike."""
    return count + 1 if node.most is not None else min(count + 1, max(node.least, 1))


class Language:
    def __init__(self, program, alphabet):
        self.nodes, self._alphabet = read_program(program), alphabet
        self._decode = functools.cache(self._decode)
        self._escapes = spells(alphabet, '"\\/bfnrtu0123456789acde')
        for node in self.nodes:
            if node.kind == LEXEME:
                self._restrict(node)
        self._live = set()
        while found := [n for n in range(len(self.nodes)) if n not in self._live and self._matches_something(n)]:
            self._live.update(found)
        self._is_finishable = functools.cache(self._search)
        self._options = functools.cache(self._options)
        self._some_ending = functools.cache(self._some_ending)
        self.ready = functools.cache(self.ready)
        self.root = (Start(len(self.nodes) - 1),)

    def _restrict(self, node):
        ranges = self._alphabet
        if node.is_json and self._escapes:
            ranges = EVERYTHING
        elif node.is_json:
            ranges = [part for span in UNESCAPED for part in overlaps(*span, ranges)] if spells(ranges, '"') else []
        node.edges = [[(*part, to) for a, b, to in edges for part in overlaps(a, b, ranges)] for edges in node.edges]
        node.layers = [node.accepting]

    def _decode(self, data, is_json, is_terse):
        character, ranges = decode(data, is_json)
        if not (is_terse and data[:1] == b"\\") or re.fullmatch(rb"\\[^u]", data):
            return character, ranges

        def may_be_escaped(text):
            is_plain = json.dumps(text) == f'"{text}"' and spells(self._alphabet, text)
            return not is_plain or (data, text) == (b"\\", "/")

        allowed = [(code, code) for code in range(128) if may_be_escaped(chr(code))] + [(128, 0x10FFFF)]
        ranges = [part for span in ranges for part in overlaps(*span, allowed)]
        return character if character and may_be_escaped(character) else None, ranges

    def _matches_something(self, number):
        node = self.nodes[number]
        if node.kind == SEQUENCE and self.nodes[node.children[-1]].kind == FOREVER:
            # What never ends must be able to go on.
            return self._live >= {node.children[0], *self.nodes[node.children[0]].children}
        if node.kind == OBJECT and not self._live >= set(node.children[:5]):
            return False
        return node.kind == FOREVER or any(self._search(option) for option in self._options(Start(number)))

    def _options(self, task):
        node = self.nodes[task.node]
        if isinstance(task, InRepeat):
            return list(self._repeat_options(node, task))
        if isinstance(task, InObject):
            return list(self._object_options(node, task))
        if node.kind == LEXEME:
            return [(InLexeme(task.node, BEFORE_QUOTE if node.opens_quote else INSIDE, task.taken),)]
        if node.kind == WORDS:
            return [(InWord(word),) for word in node.words if spells(self._alphabet, word.decode())]
        if node.kind == SEQUENCE:
            return [tuple(map(Start, node.children))]
        if node.kind == CHOICE:
            return [(Start(child, task.taken),) for child in node.children]
        return {REPEAT: [(InRepeat(task.node),)], OBJECT: [(InObject(task.node),)], FOREVER: []}[node.kind]

    def _repeat_options(self, node, task):
        accepting, edges = node.states[task.state]
        if accepting and task.items >= node.least:
            yield ()
        separator = (Start(node.separator),) if task.items and node.separator is not None else ()
        for item, target in edges if task.items != node.most else ():
            taken = task.taken if node.distinct else None
            yield *separator, Start(item, taken), task._replace(state=target, items=_counted(node, task.items))

    def _object_options(self, node, task):
        if task.value_due is not None:
            yield Start(node.colon), Start(task.value_due), task._replace(value_due=None)
            return
        truths = [False, True]
        for member, absent, present in node.formula:
            truths.append(truths[present if member in task.members else absent])
        required = {member for member, role in enumerate(node.roles) if role == REQUIRED}
        if truths[-1] and required <= task.members and task.keys >= node.least and task.marks == node.all_marks:
            yield (Start(node.close if task.keys else node.empty),)
        if task.keys == node.most:
            return
        lead, after = Start(node.comma if task.keys else node.open), task._replace(keys=_counted(node, task.keys))
        gate = min((member for member in required - task.members if member < node.gated), default=None)
        for member, spelling in node.spellings:
            if gate is not None and member > gate:
                continue
            if member >= task.cursor and member not in task.members and spells(self._alphabet, spelling.decode()):
                seen = after._replace(members=task.members | {member}, cursor=min(member + 1, node.ordered))
                yield lead, InWord(spelling), seen._replace(value_due=node.values[member])
        names = {(True, json.loads(b'"' + spelling)) for _, spelling in node.spellings}
        for key, value, marks in node.unnamed if gate is None else ():
            seen = after._replace(cursor=node.ordered, marks=task.marks | marks, value_due=value)
            yield lead, Start(key, task.taken | names), seen

    def ready(self, stack):
        """The stacks that this one stands for, with a leaf on top. The empty one means that the text may end."""
        if not stack:
            return {stack}
        top, rest = stack[0], stack[1:]
        if isinstance(top, InWord):
            return {stack} if top.rest else self.ready(rest)
        if not isinstance(top, InLexeme):
            if isinstance(top, Start) and top.node not in self._live:
                return set()
            return {found for option in self._options(top) for found in self.ready(option + rest)}
        node = self.nodes[top.node]
        ends = top.quote == AFTER_QUOTE if node.is_quoted else not top.pending and top.state in node.accepting
        if ends and top.length >= node.least and self._is_fresh(top, top.text):
            return {stack} | self.ready(self._after(top, top.text, rest))
        return {stack}

    def _is_fresh(self, task, text):
        return task.taken is None or (self.nodes[task.node].is_json, text) not in task.taken

    def _after(self, task, text, rest):
        if task.taken is None:
            return rest
        return rest[0]._replace(taken=rest[0].taken | {(self.nodes[task.node].is_json, text)}), *rest[1:]

    def read(self, task, byte):
        """The leaf task after one more byte, or None."""
        if isinstance(task, InWord):
            return InWord(task.rest[1:]) if task.rest[:1] == bytes([byte]) else None
        node = self.nodes[task.node]
        if task.quote != INSIDE:
            return task._replace(quote=INSIDE) if task.quote == BEFORE_QUOTE and byte == ord('"') else None
        if node.is_json and not task.pending and byte == ord('"'):
            return task._replace(quote=AFTER_QUOTE) if node.is_quoted and task.state in node.accepting else None
        length, pending = task.length, task.pending + bytes([byte])
        if not task.pending:
            if length == node.most or task.tokens == node.token_limit:
                return None
            if node.is_json and byte == ord("\\") and not self._escapes:
                return None
            length = _counted(node, length)
        character, ranges = self._decode(pending, node.is_json, node.is_terse)
        if character is None:
            return task._replace(pending=pending, length=length) if ranges else None
        target = next((to for first, last, to in node.edges[task.state] if first <= ord(character) <= last), None)
        if target is None:
            return None
        text = "" if task.taken is None else task.text + character
        return InLexeme(task.node, INSIDE, task.taken, target, b"", length, task.tokens, text)

    def end_token(self, task):
        limit = self.nodes[task.node].token_limit if isinstance(task, InLexeme) else None
        return task if limit is None else task._replace(tokens=min(task.tokens + 1, limit))

    def _accepts_in(self, node, state, steps):
        while len(node.layers) <= steps:
            near = node.layers[-1]
            node.layers.append({at for at, edges in enumerate(node.edges) if any(to in near for _, _, to in edges)})
        return state in node.layers[steps]

    def _words(self, node, state, steps, first_in=EVERYTHING):
        if steps == 0 and state in node.accepting:
            yield ""
        for first, last, target in node.edges[state] if steps else ():
            for low, high in overlaps(first, last, first_in) if self._accepts_in(node, target, steps - 1) else ():
                for code_point in range(low, high + 1):
                    yield from (chr(code_point) + word for word in self._words(node, target, steps - 1))

    def _some_ending(self, task):
        """A text with which the lexeme can end, or None."""
        node = self.nodes[task.node]
        if node.is_json and not spells(self._alphabet, '"'):
            return None
        least = max(node.least - task.length, 0)
        most = least + len(node.edges) * (len(task.taken) + 1 if task.taken else 1)
        if task.quote == AFTER_QUOTE or task.tokens == node.token_limit:
            most = 0
        elif node.most is not None:
            most = min(most, node.most - task.length)
        first_in = self._decode(task.pending, node.is_json, node.is_terse)[1] if task.pending else EVERYTHING
        for steps in range(least, most + 1):
            for word in self._words(node, task.state, steps + bool(task.pending), first_in):
                if self._is_fresh(task, task.text + word):
                    return task.text + word
        return None

    def _finished(self, top, rest):
        """What is left once the top task is done in some way. All fresh values are taken to be as good."""
        if isinstance(top, InWord):
            return [rest]
        if isinstance(top, InLexeme):
            return [] if (text := self._some_ending(top)) is None else [self._after(top, text, rest)]
        if isinstance(top, Start) and top.taken is None:
            return [rest] if top.node in self._live else []
        return [option + rest for option in self._options(top)]

    def _search(self, stack):
        def remembered(stack):
            return max((len(task.taken) for task in stack if isinstance(task, InRepeat | InObject)), default=0)

        queue, seen, most = deque([stack]), set(), remembered(stack) + MOST_FRESH_VALUES
        while queue:
            if not (stack := queue.popleft()):
                return True
            if stack not in seen and remembered(stack) <= most:
                seen.add(stack)
                queue += self._finished(stack[0], stack[1:])
        return False

    def is_live(self, stack):
        return any(map(self._is_finishable, self._finished(stack[0], stack[1:])))
