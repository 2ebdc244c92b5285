"""Rules that are lazy, have a stop, or are limited in tokens or characters. Each becomes one leaf."""

from collections.abc import Iterator

from mask_service._automata import Automaton
from mask_service.automata import ANYTHING, Counted
from mask_service.automata.budget import spend
from mask_service.automata.counted import embedded
from mask_service.compiler import pieces, program
from mask_service.compiler.grammar.neighbours import Neighbours
from mask_service.compiler.grammar.regular import RegularParts
from mask_service.compiler.grammar.rules import (
    Body,
    GrammarRule,
    Loop,
    OneOf,
    ParsedGrammar,
    RuleOptions,
    Rules,
    Series,
    Terminal,
    Use,
    Word,
)
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto import captures
from maskwire_proto.errors import GuideError


def apply_options(grammar: ParsedGrammar, limits: Limits, marks: bool) -> None:
    regular = RegularParts(grammar.rules, limits.max_regex_length, float("inf"))
    with_options = [(rule, rule.options) for rule in grammar.rules.values() if rule.options]
    for rule, options in with_options:
        if options.is_lazy or options.max_tokens is not None or options.max_chars is not None:
            try:
                leaf = _leaf(rule, options, regular, limits.max_automaton_states, marks)
                _require_one_leaf(rule, options, grammar)
                leaf.forbidden = _look_ahead(rule, options, grammar.rules)
                rule.body, rule.uses = leaf, []
            except GuideError as error:
                raise grammar.source.error(rule.at, error) from None
    for rule, options in with_options:
        rule.capture = options.capture if marks and options.stop is None else None


def _parts(rule: GrammarRule, options: RuleOptions, rules: Rules) -> Iterator[Body]:
    """Each part of the rule and of its stop, with those of the rules that they use."""
    pending, seen = [rule.body, *filter(None, [options.stop])], set()
    while pending:
        if (body := pending.pop()) in seen:
            continue
        spend(0.1)
        seen.add(body)
        yield body
        if isinstance(body, Use):
            pending.append(rules[body.name].body)
        elif isinstance(body, Series | OneOf):
            pending += body.parts
        elif isinstance(body, Loop):
            pending.append(body.part)


def _has_joint(body: Body) -> bool:
    """One leaf may follow another in it."""
    return len(body.parts) > 1 if isinstance(body, Series) else isinstance(body, Loop) and body.most not in (0, 1)


def _require_one_leaf(rule: GrammarRule, options: RuleOptions, grammar: ParsedGrammar) -> None:
    """Refuses what would be lost when the parts become one leaf."""
    for part in _parts(rule, options, grammar.rules):
        inner = grammar.rules[part.name].options if isinstance(part, Use) else None
        if inner and (name := inner.capture or inner.stop_capture):
            raise GuideError(
                f"the capture {name} cannot be inside a rule with lazy, stop, suffix, max_tokens or max_chars; "
                "capture the whole rule"
            )
        if grammar.ignored and not options.is_lazy and _has_joint(part):
            raise GuideError(
                "with %ignore, max_tokens and max_chars need a rule of one terminal, "
                "since nothing is ignored inside it; join the parts in a terminal, or limit each"
            )


def _look_ahead(rule: GrammarRule, options: RuleOptions, rules: Rules) -> Automaton | None:
    parts = list(_parts(rule, options, rules))
    found = [part.forbidden for part in parts if isinstance(part, Terminal) and part.forbidden]
    if found and (sum(isinstance(part, Word | Terminal) for part in parts) > 1 or any(map(_has_joint, parts))):
        raise GuideError(
            "with lazy, stop, suffix, max_tokens or max_chars, a terminal that looks ahead must be the whole rule; "
            "join the parts in one terminal"
        )
    return found[0] if found else None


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
    stops = stop.words(1) if stop else None
    is_limited = options.max_tokens is not None or options.max_chars is not None
    if stop and not stops and is_limited:
        raise GuideError("with max_tokens or max_chars, a stop or suffix must be one fixed string")
    is_captured = marks and stop is not None and (options.capture or options.stop_capture)

    def build(words: Automaton, barrier: int) -> Piece:
        if stop is None:
            return _leaving(_limited(words, options, most_states), barrier)
        before = words.before(stop, most_states) if stops else text.intersect(words.prefixes(), most_states)
        piece, ending = _limited(before, options, most_states), _leaving(pieces.language(Counted(stop)), barrier)
        if is_captured:
            piece = marked(piece, options.capture and captures.WHOLE + options.capture, is_lazy=True)
            ending = marked(ending, options.stop_capture and captures.WHOLE + options.stop_capture)
        return pieces.concat([piece, ending])

    leaf = Terminal.of(whole, rule.at)
    leaf.is_lazy, leaf.build = options.is_lazy, build if is_limited or is_captured else None
    return leaf


def _limited(words: Automaton, options: RuleOptions, most_states: int) -> Piece:
    if options.max_tokens is None or options.max_chars is None:
        return pieces.language(Counted(words, 0, options.max_chars), options.max_tokens)
    return pieces.language(Counted(words.with_lengths(0, options.max_chars, most_states)), options.max_tokens)


def _leaving(lexeme: Piece, barrier: int) -> Piece:
    if not barrier or lexeme.node is program.DEAD or lexeme.without_empty:
        return lexeme
    return Piece(program.with_barrier(lexeme.node, barrier))


def end_rival_text(grammar: ParsedGrammar, limits: Limits) -> None:
    """Free text that may start where a lazy rule may does not run on to a match of that rule.

    Another lazy rule may end with that match, so that two rules can share a trigger, but does not run past it.
    """
    if not any(rule.options and rule.options.is_lazy for rule in grammar.rules.values()):
        return
    most_states = limits.max_automaton_states
    rivals: dict[Terminal, set[Automaton]] = {}
    neighbours = Neighbours(grammar.rules, grammar.start)
    for place in neighbours.places:
        terminals = [leaf for leaf in neighbours.leaves_in(place) if isinstance(leaf, Terminal)]
        matches = {leaf.automaton for leaf in terminals if leaf.is_lazy and leaf.automaton}
        for leaf in terminals:
            others = matches - {leaf.automaton} if leaf.is_lazy else matches
            if others and leaf.piece is None and leaf.expression.longest is None:
                rivals.setdefault(leaf, set()).update(others)
    for leaf, matches in rivals.items():
        text = leaf.automaton or leaf.expression.compile(most_states)
        rest = pieces.SOME_TEXT if leaf.is_lazy else ANYTHING
        for match in sorted(matches, key=Automaton.to_bytes):
            filled = match.intersect(pieces.SOME_TEXT, most_states)
            text = text.subtract(filled.concat(rest, most_states), most_states)
        leaf.expression, leaf.automaton, leaf.weight = embedded(text), text, text.state_count
