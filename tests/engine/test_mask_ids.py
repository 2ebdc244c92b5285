import hashlib
import struct

import pytest

from engine import samples
from engine.native import engine_of, program_of
from gen_client import AnyOf, Choice, Regex
from mask_service import _engine

VOCABULARY = samples.vocabulary([chr(0x4E00 + number) for number in range(3000)])


def blake2b(data, salt):
    return hashlib.blake2b(data, digest_size=16, salt=salt.to_bytes(8, "little")).digest()


@pytest.mark.parametrize("count", [1, 32, 33, 1024, 1025, 3000])
def test_an_id_is_a_keyed_digest_of_the_content_however_it_is_stored(count):
    letters = [chr(0x4E00 + number) for number in range(count)]
    guides = [Regex(f"[{letters[0]}-{letters[-1]}]"), Choice(letters)]
    guides.append(AnyOf(Regex(f"[{letters[0]}-{letters[count - 2]}]"), Choice([letters[-1]])))
    engine = engine_of(VOCABULARY)
    for guide in guides:
        matcher = _engine.Matcher(engine.bind(program_of(guide)), b"", None)
        tokens = matcher.allowed_tokens()
        assert len(tokens) == count
        bits = sum(1 << token for token in tokens).to_bytes(tokens[-1] // 32 * 4 + 4, "little")
        digest = blake2b(struct.pack(f"<{count}I", *tokens), 1) if count <= 1024 else blake2b(bits, 2)
        for key in (0, 2**64 - 5):
            assert matcher.keyed_mask_id(key) == int.from_bytes(blake2b(digest, key)[:8], "little")
