"""One node for each term. Containers are written from a work list, so recursion and depth cost no stack."""

from mask_service.automata.budget import spend
from mask_service.compiler import program
from mask_service.compiler.json_text.arrays import ArrayWriter
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.json_text.objects import ObjectWriter, Order
from mask_service.compiler.program import DEAD, Node
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.presence import ALWAYS
from mask_service.compiler.schema.shapes import Shapes
from mask_service.compiler.schema.terms import FALSE, TRUE, Term
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

_MOST_BILLED_BYTES = 4 << 20


def _has_conditions(shapes: Shapes) -> bool:
    """Whether a container might have no value, though each of its members has one."""
    for array in shapes.arrays:
        if array.least or array.contains:
            return True
    for one in shapes.objects:
        if one.least or one.most is not None or one.formula != ALWAYS or one.clauses or one.witnesses or one.names:
            return True
    return False


class ValueWriter:
    def __init__(self, form: NormalForm, glue: Glue, order: Order, extra_keys: bool, limits: Limits) -> None:
        self._form = form
        self._glue = glue
        self._nodes: dict[Term, Node] = {TRUE: glue.any_value, FALSE: DEAD}
        self._scalars: dict[Shapes, list[Node]] = {}
        self._pending: list[tuple[Term, Shapes, Node]] = []
        self._has_conditions = False
        self._arrays = ArrayWriter(form, glue, self._node, limits)
        self.objects = ObjectWriter(form, glue, self._node, order, extra_keys, limits)

    def whole(self, term: Term) -> Node:
        return self._finished(self._node(term))

    @property
    def may_have_dead_nodes(self) -> bool:
        """False for most schemas without references, which saves asking the engine."""
        return self._has_conditions or any(DEAD in one.values for one in self.objects.written)

    def narrowed(self, term: Term, shapes: Shapes) -> Node:
        """Only these of the term's shapes."""
        self._pending.append((term, shapes, node := Node()))
        return self._finished(node)

    def _finished(self, root: Node) -> Node:
        while self._pending:
            term, shapes, node = self._pending.pop()
            try:
                options = (
                    [*self._scalar_nodes(Shapes(*shapes[:3]))]
                    if shapes.constants or shapes.numbers or shapes.strings
                    else []
                )
                for array in shapes.arrays:
                    options += self._arrays.nodes(array)
                if shapes.objects:
                    options += self.objects.nodes(shapes.objects)
            except GuideError as error:
                raise self._placed(error, term) from None
            self._has_conditions |= not options or _has_conditions(shapes)
            node.become(options[0] if len(options) == 1 else program.choice(options))
        return root

    def _node(self, term: Term) -> Node:
        node = self._nodes.get(term)
        if node is None:
            try:
                spend()
                shapes = self._form.shapes(term)
                if shapes.arrays or shapes.objects:
                    self._pending.append((term, shapes, node := Node()))
                else:
                    options = self._scalar_nodes(shapes)
                    node = options[0] if len(options) == 1 else program.choice(options)
            except GuideError as error:
                raise self._placed(error, term) from None
            self._nodes[term] = node
        return node

    def _scalar_nodes(self, shapes: Shapes) -> list[Node]:
        nodes = self._scalars.get(shapes)
        if nodes is None:
            nodes = self._scalars[shapes] = self._glue.scalar_nodes(shapes)
            # Per byte, the automata of numbers take longer to build.
            # A quote's automaton is far larger than any other, and has been paid for.
            size = min(sum(map(program.own_bytes, nodes)), _MOST_BILLED_BYTES)
            spend(size // (48 if shapes.numbers else 128))
        return nodes

    def _placed(self, error: GuideError, term: Term) -> GuideError:
        if error.pointer is not None or not term:
            return error
        return self._form.document.error(error.reason, max(term, key=lambda atom: len(atom.keywords)), kind=type(error))
