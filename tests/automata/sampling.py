"""Reading an automaton back from its bytes, and drawing words from it."""

import itertools
import struct
from collections import defaultdict


def states_of(automaton):
    """Each state as (accepting, [(first, last, target), ...]), the form that from_edges takes."""
    words = (word for (word,) in struct.iter_unpack("<I", automaton.to_bytes()))
    rows = [[(next(words), next(words), next(words)) for _ in range(next(words))] for _ in range(next(words))]
    states = []
    for _ in range(next(words)):
        accepting, row = next(words), rows[next(words)]
        targets = [next(words) for _ in range(next(words))]
        states.append((bool(accepting), [(first, last, targets[slot]) for first, last, slot in row]))
    assert next(words, None) is None
    return states


def sample_words(counted, random, count):
    """Up to `count` words. Targets are drawn evenly and ranges by their ends, so that rare corners come up."""
    states = []
    for accepting, edges in states_of(counted.automaton):
        by_target = defaultdict(list)
        for first, last, target in edges:
            by_target[target].append((first, last))
        states.append((accepting, list(by_target.items())))
    found = []
    for _ in range(count if states else 0):
        (accepting, moves), word, stop_chance = states[0], "", random.choice([0.5, 0.1, 0.02])
        while moves and len(word) < 500 and not (accepting and random.random() < stop_chance):
            target, ranges = random.choice(moves)
            first, last = random.choice(ranges)
            word += chr(random.choice([first, last, random.randint(first, last)]))
            accepting, moves = states[target]
        if counted.accepts(word):
            found.append(word)
    return found


def texts(alphabet, max_length):
    return ["".join(text) for length in range(max_length + 1) for text in itertools.product(alphabet, repeat=length)]


def random_regex(random, atoms, assertions=(), counts=("*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "*?"), depth=3):
    def build(depth):
        kind = random.random()
        if depth == 0 or kind < 0.15:
            return random.choice(atoms)
        if kind < 0.35 and assertions:
            assertion = random.choice(assertions)
            return f"{assertion}{build(depth - 1)})" if assertion.startswith("(") else assertion
        if kind < 0.65:
            return "".join(build(depth - 1) for _ in range(random.randint(2, 3)))
        if kind < 0.8:
            return f"(?:{build(depth - 1)}|{build(depth - 1) if random.random() < 0.8 else ''})"
        return f"(?:{build(depth - 1)}){random.choice(counts)}"

    return "|".join(build(depth) for _ in range(random.choice([1, 1, 1, 2])))
