"""The engine without a client in front of it."""

from mask_service import _engine
from mask_service.compiler import compile_guide
from mask_service.limits import Limits


def engine_of(vocabulary, max_cache_bytes=1 << 22, max_state_bytes=1 << 16):
    ids = sorted(vocabulary.special_ids), vocabulary.eos_ids
    return _engine.Engine(vocabulary.tokens, *ids, vocabulary.drops_first_space, max_cache_bytes, max_state_bytes)


def program_of(guide):
    return compile_guide(guide.message(), Limits())
