"""Feeding texts to guides and drawing texts from them, one byte a token."""

import json

from gen_client import Json, MaskClient, TokenRejected
from gen_client.tokens.vocabulary import byte_vocabulary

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


def walk(compiled, rng, steps=200):
    """A random complete text, or None if there is none after that many steps. Fails on a dead end."""
    matcher, data = compiled.matcher(), bytearray()
    for _ in range(steps):
        allowed = [token for token in matcher.allowed_tokens() if token != EOS]
        if matcher.is_complete and (not allowed or rng.random() < 0.5):
            return data.decode()
        assert allowed, f"a dead end after {bytes(data)}"
        likely = [token for token in allowed if token in _LIKELY]
        data.append(rng.choice(likely if likely and rng.random() < 0.7 else allowed))
        matcher.advance(data[-1])
    return None
