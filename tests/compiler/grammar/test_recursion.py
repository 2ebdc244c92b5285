import pytest

from compiler.texts import CLIENT
from engine.native import Served, engine_of, program_of
from gen_client import Grammar
from harness.corpus import own_grammars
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


@pytest.mark.parametrize("entry", own_grammars(), ids=lambda entry: entry.name)
def test_another_replica_goes_on_from_any_state(entry):
    engines = [engine_of(CLIENT.vocabulary) for _ in range(2)]
    first, second = (Served(engine, engine.bind(program_of(entry.schema))) for engine in engines)
    text = entry.accept[0].encode()
    for cut in range(0, len(text), 7):
        state = first.step(guide_id=bytes(16), prefix=text[:cut]).states[0]
        assert second.step(state=state.state).states[0].bitset == state.bitset
        assert second.step(state=state.state, tokens=text[cut:]).states[0].complete


def test_a_chain_too_deep_for_summaries_has_the_same_masks():
    rules = "".join(f'r{number} ::= r{number + 1} "b"?\n' for number in range(1000))
    matcher = CLIENT.compile(Grammar(f'{rules}r1000 ::= "a" | "(" r0 ")"', start="r0")).matcher(max_tokens=4)
    assert bytes(matcher.allowed_tokens()) == b"(a"
    matcher.advance(ord("("))
    assert bytes(matcher.allowed_tokens()) == b"a"


def test_rules_that_all_start_with_each_other():
    def clique(size):
        names = [f"r{number}" for number in range(size)]
        return Grammar("".join(f'{name} ::= {" | ".join(names)} | r0 "{name}" | [a-c]\n' for name in names), start="r0")

    assert CLIENT.compile(clique(8)).matcher(prefix="ar7r2").is_complete
    # Written out as a tree, the solution has millions of parts.
    assert program.node_count(program_of(clique(24))) < 24**3 * 2
