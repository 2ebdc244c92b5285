import pytest

from compiler.texts import CLIENT
from engine.native import Served, engine_of, program_of
from gen_client import Grammar
from mask_service.compiler import program
from maskwire_proto.errors import MalformedData

ENGINE = engine_of(CLIENT.vocabulary, max_state_bytes=256)


def test_the_engine_refuses_left_recursion():
    rule, may_be_empty = program.Node(program.SEQUENCE), program.words([b"", b"-"])
    rule.children = [program.choice([program.sequence([may_be_empty, rule, may_be_empty]), program.words([b"a"])])]
    with pytest.raises(MalformedData, match="left-recursive"):
        ENGINE.bind(program.encode(rule))


@pytest.mark.parametrize("ignored", ["", '%ignore " "'])
@pytest.mark.parametrize(
    "items",
    [
        "items item | item",
        "item items | item",
        "item items?",
        "item more\nmore: items |",
        "more item\nmore: items |",
        "items items | item",
    ],
)
def test_a_state_does_not_grow_along_a_list(items, ignored):
    guide = Grammar(f'start: items\nitems: {items}\nitem: /[a-z]+/ ";" | "{{" items "}}"\n{ignored}')
    served = Served(ENGINE, ENGINE.bind(program_of(guide)))
    short, long = (served.step(guide_id=bytes(16), prefix=b"a;{b;}" * count) for count in (10, 1000))
    assert not long.HasField("error")
    assert long.states[0].state == short.states[0].state
