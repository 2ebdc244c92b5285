"""Which branches of a `oneOf` may overlap. Constants are compared by hashing, so n branches cost n steps.

Say that 100 branches are objects whose required key `kind` is "cat", "dog" and so on. Each gets the label ("object",
"cat") or the like. No two share a label, so none has a rival, and none of the 9,900 differences is taken. An object
branch that leaves `kind` free is a rival of them all.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from mask_service.compiler.schema.shapes import NO_VALUE, Shapes
from mask_service.compiler.schema.terms import Term

_FEW = 4
_ANY = object()


def rivals(branches: Sequence[Shapes], peek: Callable[[Term], Shapes]) -> Iterator[list[int]]:
    """For each branch, the others that it is not plainly apart from. `peek` gives a term's shapes, or more."""
    if len(branches) <= _FEW:
        yield from ([other for other in range(len(branches)) if other != one] for one in range(len(branches)))
        return
    tag = _discriminator(branches, peek)
    labels = [set(_labels(branch, tag, peek)) for branch in branches]
    by_kind: defaultdict[str, set[int]] = defaultdict(set)
    by_label: defaultdict[tuple[str, Hashable], set[int]] = defaultdict(set)
    for index, own in enumerate(labels):
        for label in own:
            by_kind[label[0]].add(index)
            by_label[label].add(index)
    for index, own in enumerate(labels):
        found: set[int] = set()
        for kind, value in own:
            found |= by_kind[kind] if value is _ANY else by_label[kind, value] | by_label[kind, _ANY]
        yield sorted(found - {index})


def _listed(shapes: Shapes) -> list[Hashable] | None:
    """Every value, if all are listed strings and numbers."""
    lists = [shape.values for shape in shapes.strings] + [shape.values for shape in shapes.numbers]
    if shapes._replace(strings=(), numbers=()) != NO_VALUE or None in lists:
        return None
    return [value for values in lists for value in values or ()]


def _discriminator(branches: Sequence[Shapes], peek: Callable[[Term], Shapes]) -> str | None:
    """The required key that has the most distinct constants."""
    constants = dict.fromkeys(
        (name, value)
        for branch in branches
        for shape in branch.objects
        for name in sorted(shape.required)
        for value in _listed(peek(shape.members[name])) or ()
    )
    return next((name for name, _ in Counter(name for name, _ in constants).most_common(1)), None)


def _labels(shapes: Shapes, tag: str | None, peek: Callable[[Term], Shapes]) -> Iterator[tuple[str, Hashable]]:
    if shapes.constants:
        yield "constant", _ANY
    if shapes.arrays:
        yield "array", _ANY
    for number in shapes.numbers:
        yield from (("number", value) for value in number.values or [_ANY])
    for string in shapes.strings:
        yield from (("string", value) for value in string.values or [_ANY])
    for shape in shapes.objects:
        values = _listed(peek(shape.members[tag])) if tag is not None and tag in shape.required else None
        yield from (("object", value) for value in values or [_ANY])
