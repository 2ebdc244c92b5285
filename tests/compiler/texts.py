"""Feeding texts to guides and drawing texts from them, one byte a token."""

import json

from gen_client import Json, MaskClient, TokenRejected
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk

CLIENT = MaskClient(byte_vocabulary())
(EOS,) = CLIENT.vocabulary.eos_ids
_LIKELY = frozenset(b'"]}:,abc012')


def accepts(guide, text):
    matcher = CLIENT.compile(guide).matcher()
    try:
        for byte in text.encode():
            matcher.advance(byte)
    except TokenRejected:
        return False
    return matcher.is_complete


def accepted(schema, values, **options):
    """Those of the values that the schema's guide accepts."""
    compiled = CLIENT.compile(Json(schema, **options))
    return [value for value in values if accepts(compiled, json.dumps(value))]


def random_text(compiled, rng, steps=200):
    """A complete text, or None if there is none after that many steps."""

    def choose(allowed):
        onward = [token for token in allowed if token != EOS]
        if EOS in allowed and (not onward or rng.random() < 0.5):
            return EOS
        likely = [token for token in onward if token in _LIKELY]
        return rng.choice(likely if likely and rng.random() < 0.7 else onward)

    tokens = walk(matcher := compiled.matcher(), choose, steps)
    return bytes(tokens[:-1]).decode() if matcher.is_finished else None
