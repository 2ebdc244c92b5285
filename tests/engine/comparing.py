"""Walks a guide at random, and checks each whole mask against the oracle's."""

import pytest

from engine.native import program_of
from engine.oracle import Oracle
from gen_client import GuideError, TokenRejected


def check_step(matcher, expected, vocabulary, random, where):
    allowed = set(matcher.allowed_tokens())
    if allowed != expected:
        wrong = {vocabulary.tokens[token]: token in allowed for token in sorted(allowed ^ expected)[:12]}
        pytest.fail(f"{where}: the engine alone allows (True) or masks (False) {wrong}")
    assert allowed, f"{where}: a dead end"
    # Stepping and masking are separate code, so each is checked.
    size = len(vocabulary.tokens)
    for token in random.sample(range(size), min(size, 24)) + random.choices(sorted(allowed), k=8):
        try:
            matcher.fork().advance(token)
        except TokenRejected:
            assert token not in allowed, f"{where}: rejects {vocabulary.tokens[token]}"
        else:
            assert token in allowed, f"{where}: takes {vocabulary.tokens[token]}"


def pick(oracle, place, allowed, first, random):
    """Of a few tokens, one for each place that they lead to, so that rare ways on are taken."""
    some = random.sample(allowed, min(len(allowed), 60))
    shapes = {}
    for token in some:
        after = oracle.after_token(place, token, first)
        shapes[frozenset((len(stack), getattr(stack[0], "node", None), stack[1:]) for stack in after)] = token
    return random.choice(list(shapes.values()))


def satisfiable(guide):
    """Random guides include some that nothing satisfies, such as an endless repeat of the empty text."""
    try:
        program_of(guide)
    except GuideError:
        return False
    return True


def compare_walks(clients, guide, random, walks, steps):
    """The clients share a vocabulary. Returns the number of masks compared."""
    vocabulary = clients[0].vocabulary
    oracle = Oracle(vocabulary, guide)
    if not oracle.start:
        for client in clients:
            with pytest.raises(GuideError, match="cannot spell"):
                client.compile(guide)
        return 0
    compiled, compared = [client.compile(guide) for client in clients], 0
    for _ in range(walks):
        matchers, place, taken = [one.matcher() for one in compiled], oracle.start, []
        for step in range(steps):
            expected, where = oracle.mask(place, step == 0), f"{guide} after {taken}"
            for matcher in matchers:
                check_step(matcher, expected, vocabulary, random, where)
                assert matcher.is_complete == oracle.is_complete(place), where
            if random.random() < 0.05:
                assert {matcher.forced_text()[:6] for matcher in matchers} == {oracle.forced_text(place, 6)}, where
            compared += 1
            if not (onward := sorted(expected - set(vocabulary.eos_ids))):
                break
            token = pick(oracle, place, onward, step == 0, random)
            place = oracle.after_token(place, token, step == 0)
            taken.append(vocabulary.tokens[token])
            for matcher in matchers:
                matcher.advance(token)
    return compared
