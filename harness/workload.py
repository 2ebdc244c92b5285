"""Guides with token streams that satisfy them, and a decode loop that replays those through a client."""

import importlib.resources
import itertools
import json
import random
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gen_client import GuideError, Json, Regex
from harness.corpus import read as read_corpus

WORDS = [
    *("account", "address", "amount", "author", "city", "colour", "country", "date", "email", "item", "label"),
    *("level", "name", "note", "order", "owner", "price", "reason", "region", "score", "status", "title", "unit"),
]


@dataclass
class Replay:
    schema: object
    tokens: list[int]

    @property
    def guide(self):
        return Json(self.schema, extra_keys=True)


def load_tokenizer(name):
    """`tekken` is the vocabulary of 131,072 tokens that mistral-common ships, and `wide` is that with as many of
    XLM-RoBERTa's pieces again. Other names go to transformers.
    """
    from transformers import AutoTokenizer
    from transformers.integrations.mistral import convert_tekken_tokenizer

    if name == "wide":
        return _widened(load_tokenizer("tekken"), AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base"))
    if name != "tekken":
        return AutoTokenizer.from_pretrained(name)
    tokenizer = convert_tekken_tokenizer(str(importlib.resources.files("mistral_common") / "data/tekken_240911.json"))
    tokenizer.eos_token = "</s>"
    return tokenizer


def _widened(tokenizer, other):
    """The new tokens have no merges, so they are in every mask's work and in no encoding."""
    from tokenizers import Tokenizer, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    described, size = json.loads(tokenizer.backend_tokenizer.to_str()), 2 * len(tokenizer)
    tokens = described["model"]["vocab"]
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    for piece in other.convert_ids_to_tokens(range(len(other))):
        if len(tokens) < size:
            tokens.setdefault(spell(piece.replace("▁", " "))[0][0], len(tokens))
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(described)), eos_token="</s>")


def random_model(tokenizer, width):
    """A model of one layer and random weights, for where only its tokenizer matters."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **ends)).eval()


def add_arguments(parser):
    parser.add_argument(
        "corpus",
        nargs="?",
        type=Path,
        help="MaskBench's data folder, or JSON Lines as for benchmarks.compare. Default: made-up schemas.",
    )
    parser.add_argument("--tokenizer", default="tekken")


def cases(tokenizer, corpus=None, seed=0):
    """Without end: a corpus's cases in a shuffled order, over and over, or else made-up ones that are all distinct."""
    rng = random.Random(seed)
    if corpus is None:
        pairs = (made_up(rng) for _ in itertools.count())
    else:
        found = [(case.schema, case.accept[0]) for case in read_corpus(corpus) if case.accept]
        if not found:
            raise ValueError(f"{corpus} holds no schema with a valid text")
        rng.shuffle(found)
        pairs = itertools.cycle(found)
    return (Replay(schema, tokenizer.encode(text, add_special_tokens=False)) for schema, text in pairs)


def accepted(client, candidates):
    """The cases that the client's guides accept. Some in a corpus are refused, or have their keys in another order."""
    for case in candidates:
        try:
            matcher = client.compile(case.guide).matcher()
        except GuideError:
            continue
        masks = mask_rows(client, len(case.tokens) + 1)
        if matcher.fill_draft_masks(case.tokens, masks) == len(case.tokens):
            yield case


def first_accepted(client, corpus, count):
    return list(itertools.islice(accepted(client, cases(client.tokenizer, corpus)), count))


def pathological(rng):
    """A guide, never the same twice, that runs the compiler up to one of its limits."""
    salt = f"{rng.getrandbits(64):x}"
    if rng.random() < 0.5:
        return Regex(f"{salt}[ab]*a[ab]{{24}}")
    return multiplying_schema([f"{salt}{number}" for number in range(24)])


def multiplying_schema(keys):
    """The count of keys keeps the branches from being followed as one formula."""
    pair = [{"minimum": 3}, {"maximum": 7}]
    either = [{"oneOf": [{"properties": {key: one}, "minProperties": 1} for one in pair]} for key in keys]
    return Json({"type": "object", "allOf": either})


def mask_rows(client, rows):
    return np.zeros((rows, (len(client.vocabulary.tokens) + 31) // 32), dtype=np.int32)


class Decoder:
    """Continuous batching: a row that has taken its tokens gives way to the next case, if there is one."""

    def __init__(self, client, supply, rows):
        self._client = client
        self._supply = iter(supply)
        self._width = rows
        self._batch = client.batch()
        self._rows = []
        self.masks = mask_rows(client, rows)
        self.row_steps = 0

    def refill(self):
        """Compile guides for the free rows. Returns how many rows there are."""
        self._rows = [(matcher, tokens) for matcher, tokens in self._rows if matcher.token_count < len(tokens)]
        for case in itertools.islice(self._supply, self._width - len(self._rows)):
            self._rows.append((self._client.compile(case.guide).matcher(), case.tokens))
        return len(self._rows)

    def step(self, forward_seconds=0.0):
        """Get every row's mask and take its next token. Returns the seconds that this adds to the forward pass."""
        matchers = [matcher for matcher, _ in self._rows]
        sampled = [tokens[matcher.token_count] for matcher, tokens in self._rows]
        started = time.perf_counter()
        self._batch.submit(matchers)
        submitted = time.perf_counter()
        if forward_seconds:
            time.sleep(forward_seconds)
        resumed = time.perf_counter()
        self._batch.collect(self.masks[: len(matchers)])
        for matcher, token in zip(matchers, sampled, strict=True):
            matcher.advance(token)
        self.row_steps += len(matchers)
        return time.perf_counter() - resumed + submitted - started


def made_up(rng):
    schema, value = _object(rng, depth=0)
    return schema | {"title": f"{rng.getrandbits(64):x}"}, json.dumps(value)


def _object(rng, depth):
    fields = {f"{rng.choice(WORDS)}_{rng.choice(WORDS)}": _value(rng, depth) for _ in range(rng.randint(3, 9))}
    schema = {
        "type": "object",
        "properties": {name: schema for name, (schema, _) in fields.items()},
        "required": [name for name in fields if rng.random() < 0.7],
        "additionalProperties": False,
    }
    return schema, {name: value for name, (_, value) in fields.items()}


def _value(rng, depth):
    sentence = " ".join(rng.choices(WORDS, k=rng.randint(1, 12)))
    match rng.randrange(9 if depth < 2 else 7):
        case 0 | 1:
            return {"type": "string"}, sentence
        case 2:
            return {"type": "string", "maxLength": rng.randint(120, 2000)}, sentence
        case 3:
            return {"type": "integer", "minimum": 0, "maximum": rng.randint(100, 10**6)}, rng.randrange(100)
        case 4:
            options = rng.sample(WORDS, 4)
            return {"enum": options}, options[0]
        case 5:
            return {"type": "string", "format": "date"}, f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        case 6:
            code, digits = rng.choice(WORDS), rng.randint(2, 8)
            return {"type": "string", "pattern": f"^{code}-[0-9]{{{digits}}}$"}, f"{code}-{'7' * digits}"
        case 7:
            schema, value = _value(rng, depth + 1)
            return {"type": "array", "items": schema}, [value] * rng.randint(1, 3)
    return _object(rng, depth + 1)
