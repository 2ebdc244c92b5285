"""Rules that are lazy, have a stop, or are limited in tokens or characters. Each becomes one leaf."""

from mask_service._automata import Automaton, embed
from mask_service.automata import ANYTHING, Counted
from mask_service.compiler import pieces
from mask_service.compiler.grammar.neighbours import expected_leaves
from mask_service.compiler.grammar.regular import RegularParts
from mask_service.compiler.grammar.rules import Body, GrammarRule, ParsedGrammar, RuleOptions, Terminal
from mask_service.compiler.marks import marked
from mask_service.limits import Limits
from maskwire_proto import captures
from maskwire_proto.errors import GuideError


def apply_options(grammar: ParsedGrammar, limits: Limits, marks: bool) -> None:
    regular = RegularParts(grammar.rules, limits.max_regex_length, float("inf"))
    with_options = [(rule, rule.options) for rule in grammar.rules.values() if rule.options]
    for rule, options in with_options:
        if options.is_lazy or options.max_tokens is not None or options.max_chars is not None:
            try:
                rule.body, rule.uses = _leaf(rule, options, regular, limits.max_automaton_states, marks), []
            except GuideError as error:
                raise grammar.source.error(rule.at, error) from None
    for rule, options in with_options:
        rule.capture = options.capture if marks and options.stop is None else None


def _leaf(rule: GrammarRule, options: RuleOptions, regular: RegularParts, most_states: int, marks: bool) -> Terminal:
    def automaton_of(body: Body) -> Automaton:
        if (found := regular.of(body)) is None:
            raise GuideError(
                "lazy, stop, suffix, max_tokens and max_chars need a rule that is regular: "
                "one without recursion, %json, tokens or other limited rules"
            )
        return found.expression.compile(most_states)

    text = automaton_of(rule.body)
    if options.max_tokens is not None and not text.prefixes().subtract(text, most_states).length_range()[1] == 0:
        raise GuideError("max_tokens needs a rule that may end after any character, such as /[a-z ]*/")
    stop = None if options.stop is None else automaton_of(options.stop)
    whole = text if stop is None else text.concat(stop, most_states)
    if options.is_lazy:
        whole = whole.subtract(whole.concat(pieces.SOME_TEXT, most_states), most_states)
    if stop is None:
        text = whole
    elif stops := stop.words(1):
        text = whole.before(stops[0], most_states)
    elif options.max_tokens is not None or options.max_chars is not None:
        raise GuideError("with max_tokens or max_chars, a stop or suffix must be one fixed string")

    leaf = Terminal.of(whole, rule.at)
    leaf.is_lazy = options.is_lazy
    is_captured = marks and stop is not None and (options.capture or options.stop_capture)
    if options.max_chars is None and (stop is None or (options.max_tokens is None and not is_captured)):
        leaf.token_limit = options.max_tokens
        return leaf

    counted = Counted(text, 0, options.max_chars)
    if options.max_tokens is not None:
        counted = Counted(text.with_lengths(0, options.max_chars, most_states))
    leaf.piece = pieces.language(counted, options.max_tokens)
    if stop is not None:
        ending = pieces.language(Counted(stop))
        if is_captured:
            leaf.piece = marked(leaf.piece, options.capture and captures.WHOLE + options.capture, is_lazy=True)
            ending = marked(ending, options.stop_capture and captures.WHOLE + options.stop_capture)
        leaf.piece = pieces.concat([leaf.piece, ending])
    return leaf


def end_rival_text(grammar: ParsedGrammar, limits: Limits) -> None:
    """Free text that may start where a lazy rule may does not run on to a match of that rule."""
    if not any(rule.options and rule.options.is_lazy for rule in grammar.rules.values()):
        return
    most_states = limits.max_automaton_states
    rivals: dict[Terminal, set[Automaton]] = {}
    for expected in set(expected_leaves(grammar.rules, grammar.start).values()):
        terminals = [leaf for leaf in expected if isinstance(leaf, Terminal)]
        matches = {leaf.automaton for leaf in terminals if leaf.is_lazy and leaf.automaton}
        for leaf in terminals:
            if matches and not leaf.is_lazy and leaf.piece is None and leaf.expression.longest is None:
                rivals.setdefault(leaf, set()).update(matches)
    for leaf, matches in rivals.items():
        text = leaf.automaton or leaf.expression.compile(most_states)
        for match in sorted(matches, key=Automaton.to_bytes):
            filled = match.intersect(pieces.SOME_TEXT, most_states)
            text = text.subtract(filled.concat(ANYTHING, most_states), most_states)
        leaf.expression, leaf.automaton, leaf.weight = embed(text), text, text.state_count
