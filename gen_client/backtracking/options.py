"""Scores the options of a guide that has few texts: a `Choice`, a boolean or an enum.

Under Choice(["yes", "no"]) a model that would write "No" is left with the little that it gives "yes" and "no". So each
option earns the model's own spellings of it. A spelling counts where it is whole words, so "no" has no share in
"nothing". The spellings form a trie, of which the likeliest branches are read first.
"""

import functools
import heapq
import itertools
import json
import math
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from gen_client.backtracking.base import Asking
from gen_client.guides.base import Guide
from gen_client.guides.kinds import Choice, Json
from gen_client.prompts.places import root_place
from gen_client.tokens.spelling import spell
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary
from maskwire_proto.caching import Cache

MOST_OPTIONS = 1000
"""Each is tokenised in every spelling."""
_NEGLIGIBLE = math.log(1e-4)
"""A branch with less than this share of the options' probability is not read, and counts as what it has so far."""
_TRIE_BYTES_KEPT, _NODE_BYTES = 64 << 20, 400
_YES, _NO = ("yes", "true", "y"), ("no", "false", "n")
_ENDS_WORD = re.compile(r"[^\w\ufffd'/-]")
_ENDS_PHRASE = re.compile(r"[ \t]*[^\w\ufffd'/ \t-]")
Path = tuple[int, ...]
Summary = Callable[[torch.Tensor], torch.Tensor]


class OptionSet(NamedTuple):
    texts: tuple[str, ...]
    """As the guide writes them."""
    is_json: bool = False

    def words(self) -> dict[str, int]:
        """Each spelling, with its option's index. One that would fit two counts only for an option that it equals."""
        exact = [json.loads(text) if self.is_json and text[0] == '"' else text for text in self.texts]
        plain = [text.strip().rstrip(".!").casefold() for text in exact]
        is_polar = set(_YES) & set(plain) and set(_NO) & set(plain)
        loose = []
        for index, (text, word) in enumerate(zip(exact, plain, strict=True)):
            synonyms = next((group[:2] for group in (_YES, _NO) if is_polar and word in group), ())
            stem = text.strip().rstrip(".!")
            bases = {stem, re.sub(r"(?<=[^\W\d])[-_](?=[^\W\d])", " ", stem), *synonyms}
            cased = {each for base in bases for each in (base, base.lower(), base.capitalize(), base.title())}
            loose += [(each, index) for each in sorted(cased)]
        counts = Counter(word for word, _ in loose)
        unique = {word: index for word, index in loose if word and counts[word] == 1}
        return unique | {text.strip() or text: index for index, text in enumerate(exact)}


@functools.lru_cache(maxsize=64)
def options_of(part: Guide, pointer: str = "") -> OptionSet | None:
    """For a Choice, or the value at that pointer of a Json. A Json's include null, whether or not it allows that."""
    options = None
    if isinstance(part, Choice) and all(part.options):
        options = OptionSet(tuple(dict.fromkeys(part.options)))
    elif isinstance(part, Json) and (values := root_place(part.text).at(pointer).values()) is not None:
        options = OptionSet(
            tuple(dict.fromkeys(json.dumps(each, ensure_ascii=False) for each in [*values, None])), True
        )
    return options if options and len(options.texts) <= MOST_OPTIONS else None


@dataclass(eq=False)
class _Node:
    path: Path
    children: dict[int, "_Node"] = field(default_factory=dict)
    spells: tuple[int, bool] | None = None
    """The option that this path spells, and whether with a space before it."""
    counted_in: "_Node | None" = None
    """A shorter spelling whose ending this one begins with, as "Yes, it is" does for "Yes"."""

    def subtree(self) -> Iterator["_Node"]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children.values()


class _Trie(NamedTuple):
    root: _Node
    size: int


class Scored(NamedTuple):
    probabilities: list[float]
    """Of each option, among all that the model could write."""
    alone: list[float]
    """The part of that in which punctuation or the end follows it, unlike the "A" of "A hammer is no fruit"."""
    spaced: list[bool]
    """The model would rather put a space before it."""

    @property
    def best(self) -> int:
        return max(range(len(self.probabilities)), key=self.probabilities.__getitem__)


class OptionScorer:
    """Serves one vocabulary, and keeps its tries between calls. Thread-safe."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        texts = [token.decode(errors="replace") for token in vocabulary.tokens]
        for token_id in vocabulary.special_ids.union(vocabulary.eos_ids):
            texts[token_id] = "\n"
        kinds = [[bool(ending.match(text)) for text in texts] for ending in (_ENDS_WORD, _ENDS_PHRASE)]
        self._ends, self._endings = kinds[0], torch.tensor(kinds, dtype=torch.float32).T
        """For each token, whether it ends the word before it; and [token, 2], that and whether it ends the phrase."""
        self._tries: Cache[object, _Trie] = Cache(_TRIE_BYTES_KEPT, lambda trie: trie.size * _NODE_BYTES)

    def trie(self, options: OptionSet, leads: tuple[bytes, ...], tokenizer: Tokenizer, vocabulary: Vocabulary) -> _Node:
        """Each spelling comes after each of `leads`, the bytes with which its first token begins."""
        return self._tries.get_or_build(
            (options, leads), lambda _: self._built(options, leads, tokenizer, vocabulary)
        ).root

    def _built(
        self, options: OptionSet, leads: tuple[bytes, ...], tokenizer: Tokenizer, vocabulary: Vocabulary
    ) -> _Trie:
        root, spelled = _Node(()), []
        for (word, index), lead in itertools.product(options.words().items(), leads):
            escaped = json.dumps(word, ensure_ascii=False)[:-1]
            for text in (word, escaped) if options.is_json else (word,):
                node = root
                for token_id in spell(tokenizer, vocabulary, lead + text.encode()) or ():
                    node = node.children.setdefault(token_id, _Node((*node.path, token_id)))
                if node is not root and node.spells is None:
                    node.spells = index, lead.endswith(b" ")
                    spelled.append(node)
        for node in spelled:
            above = root
            for token_id in node.path:
                node.counted_in = above if above.spells and self._ends[token_id] else node.counted_in
                above = above.children[token_id]
        return _Trie(root, sum(1 for _ in root.subtree()))

    def score(
        self,
        root: _Node,
        option_count: int,
        scores: torch.Tensor,
        read: Callable[[list[Path], Summary], Asking[list[float]]],
        most_paths: int,
    ) -> Asking[Scored]:
        """`scores` are those at the root. `read` gives the summary of the logits after at most so many paths."""
        logprobs, order = {root: 0.0}, itertools.count()
        ended: dict[_Node, list[float]] = {}
        frontier: list[tuple[float, int, _Node]] = []
        wave, values = [root], self._summary([root], scores[None]).tolist()
        while True:
            ended |= _expand(wave, values, logprobs)
            for child in (child for node in wave for child in node.children.values()):
                if child not in wave:
                    heapq.heappush(frontier, (-logprobs[child], next(order), child))
            found = math.log(sum(mass for mass, _ in ended.values()) or math.ulp(0))
            least, wave = max(found, -frontier[0][0] if frontier else 0) + _NEGLIGIBLE, []
            while frontier and len(wave) < most_paths and -frontier[0][0] > least:
                wave += itertools.islice(heapq.heappop(frontier)[2].subtree(), most_paths - len(wave))
            if not wave:
                break
            values = yield from read([node.path for node in wave], functools.partial(self._summary, wave))
        masses, alone = {node: mass for node, (mass, _) in ended.items()}, [0.0] * option_count
        for node, (mass, mass_alone) in ended.items():
            assert node.spells is not None
            alone[node.spells[0]] += mass_alone
            if node.counted_in is not None:
                masses[node.counted_in] -= mass
        for negated, _, unread in frontier:
            below = [node for node in unread.subtree() if node.spells]
            masses |= dict.fromkeys(below, math.exp(-negated) / len(below))
        sums = [[0.0, 0.0] for _ in range(option_count)]
        for node, mass in masses.items():
            assert node.spells is not None
            sums[node.spells[0]][node.spells[1]] += max(mass, 0)
        return Scored([bare + spaced for bare, spaced in sums], alone, [spaced > bare for bare, spaced in sums])

    def _summary(self, wave: list[_Node], logits: torch.Tensor) -> torch.Tensor:
        """For each node the probabilities of both kinds of ending, and then the log-probabilities of all children."""
        rows = self.probabilities(logits)
        edges = [(at, token_id) for at, node in enumerate(wave) for token_id in node.children]
        endings = rows[:, : len(self._ends)] @ self._endings.to(rows.device)
        return torch.cat([endings.flatten(), rows[[at for at, _ in edges], [token_id for _, token_id in edges]].log()])

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        """With one for each token of the vocabulary, though the model may have fewer."""
        own, missing = logits.softmax(dim=-1, dtype=torch.float32), len(self._ends) - logits.shape[-1]
        return torch.nn.functional.pad(own, (0, missing)) if missing > 0 else own


def _expand(wave: list[_Node], summary: list[float], logprobs: dict[_Node, float]) -> dict[_Node, list[float]]:
    """Adds the children to `logprobs`, and returns each spelling's probability with either kind of ending."""
    edges = [(node, child) for node in wave for child in node.children.values()]
    for (node, child), logprob in zip(edges, summary[2 * len(wave) :], strict=True):
        logprobs[child] = logprobs[node] + logprob
    spellings = ((at, node) for at, node in enumerate(wave) if node.spells)
    return {node: [math.exp(logprobs[node]) * end for end in summary[2 * at : 2 * at + 2]] for at, node in spellings}


_scorers: "weakref.WeakKeyDictionary[Vocabulary, OptionScorer]" = weakref.WeakKeyDictionary()


def option_scorer(vocabulary: Vocabulary) -> OptionScorer:
    return _scorers.get(vocabulary) or _scorers.setdefault(vocabulary, OptionScorer(vocabulary))


def names_option(options: OptionSet) -> Callable[[str], object]:
    """Tells whether a text has one of the options as a whole word."""
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, options.words()))})(?!\w)").search
