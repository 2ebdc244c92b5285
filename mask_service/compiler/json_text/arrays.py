"""Arrays, as an automaton over items whose state is the index and the counts of `contains`.

{"contains": C, "maxContains": 2} has a state for each of 0, 1 and 2 matches. An item that meets C moves to the next,
and one that does not stays. The last state has no edge for C, and the array may close in all but the first.
"""

import itertools
from collections.abc import Callable, Iterator

from mask_service.automata.budget import spend
from mask_service.automata.counted import tighter
from mask_service.compiler.json_text.distinct import DistinctItems
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.program import Distinct, Node, RepeatState
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import ArrayShape, Contains
from mask_service.compiler.schema.terms import FALSE, TRUE, Term, both, negated
from mask_service.limits import Limits

_State = tuple[int, tuple[int, ...]]
_Edges = list[tuple[Term, int]]


class ArrayWriter:
    def __init__(self, form: NormalForm, glue: Glue, node_of: Callable[[Term], Node], limits: Limits) -> None:
        self._form = form
        self._glue = glue
        self._node_of = node_of
        self._limits = limits

    def nodes(self, shape: ArrayShape) -> list[Node]:
        least, most = shape.least, tighter(shape.most, len(shape.prefix) if shape.rest == FALSE else None)
        if shape.repeats or (most is not None and most < least):
            return []
        nodes = [] if least or any(rule.least for rule in shape.contains) else [self._glue.empty_array]
        if most == 0:
            return nodes
        graph = self._graph(shape) if shape.prefix or shape.contains else [(True, [(shape.rest, 0)])]
        node_of, distinct = self._node_of, Distinct.NO
        if shape.unique and most != 1:
            items = DistinctItems(self._form, self._glue, shape.unique, self._limits)
            if self._glue.quote:
                return [*nodes, *items.quoted_arrays(shape, least, most)]
            terms, needed = [term for _, edges in graph for term, _ in edges], _items_needed(shape)
            distinct = items.comparison(terms, least > 1 or any(rule.least for rule in shape.contains))
            if distinct is Distinct.BY_TEXT:
                node_of = items.node if shape.prefix or shape.contains else items.only_node
            if len(graph) > 1 or distinct is Distinct.BY_VALUE:
                items.require_enough(terms, needed, distinct)
        states = [RepeatState(done, [(node_of(term), target) for term, target in edges]) for done, edges in graph]
        return [*nodes, self._glue.array(states, least, most, distinct)]

    def _graph(self, shape: ArrayShape) -> list[tuple[bool, _Edges]]:
        last_index = _leading_items(shape)
        states: list[_State] = [(0, (0,) * len(shape.contains))]
        numbers = {states[0]: 0}
        graph = []
        for index, counts in states:
            edges: _Edges = []
            rules = list(zip(shape.contains, counts, strict=True))
            for ways in itertools.product(*(_ways(rule, count, index, bool(shape.unique)) for rule, count in rules)):
                spend(2)
                term = shape.item(index)
                for condition, _ in ways:
                    term = both(term, condition)
                if not self._form.is_empty(term):
                    target = (min(index + 1, last_index), tuple(count for _, count in ways))
                    if target not in numbers:
                        numbers[target] = len(states)
                        states.append(target)
                    edges.append((term, numbers[target]))
            graph.append((all(count >= rule.least for rule, count in rules), edges))
        return graph


def _leading_items(shape: ArrayShape) -> int:
    """From this index on, every item is under the same rules."""
    return max([len(shape.prefix), *(rule.start for rule in shape.contains)])


def _ways(rule: Contains, count: int, index: int, must_decide: bool) -> Iterator[tuple[Term, int]]:
    """What the next item may be, and the count after it. With no maximum, an item may go uncounted."""
    if index < rule.start or (rule.most is None and count >= rule.least):
        yield TRUE, count
        return
    yield negated(rule.term) if must_decide or rule.most is not None else TRUE, count
    if rule.most is None or count < rule.most:
        yield rule.term, count + 1


def _items_needed(shape: ArrayShape) -> int:
    """No array that has begun well needs more than this many further items that could clash."""
    wanted = sum(rule.least for rule in shape.contains)
    return max(shape.least, _leading_items(shape) + wanted if wanted else 0)
