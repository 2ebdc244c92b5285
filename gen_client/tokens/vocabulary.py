"""The bytes of each token of a Hugging Face tokenizer.

`decode([id])` cannot give them. The two tokens that spell "é" each decode alone to U+FFFD, and SentencePiece drops
the space of a token that comes first. So we read the pieces, and undo the spelling that the decoder would undo.
"""

import json
import re
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from maskwire_proto.caching import single_flight
from maskwire_proto.errors import VocabularyError
from maskwire_proto.v1 import guide_pb2

Tokenizer = Any
"""A transformers tokenizer. Its backends share no base class that has the attributes we read."""

_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "▁"


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tokenizer's tokens as bytes. Clients share it, so never change `tokens`."""

    tokens: list[bytes] = field(repr=False)
    """What each token adds to the text, by id. A special token has its own text, and an unused id none."""
    special_ids: frozenset[int] = field(repr=False)
    """The tokens that no regex or JSON string may spell, such as a chat's role markers."""
    eos_ids: tuple[int, ...]
    """The tokens that end an output."""
    drops_first_space: bool = False
    """Whether decoding drops one leading space of the first token, as SentencePiece does."""

    def is_text(self, token_id: int) -> bool:
        """It is an ordinary token. A model may have more ids than its tokenizer."""
        return token_id < len(self.tokens) and token_id not in self.special_ids and token_id not in self.eos_ids

    def message(self) -> guide_pb2.Vocabulary:
        return guide_pb2.Vocabulary(
            tokens=self.tokens,
            special_ids=sorted(self.special_ids),
            eos_ids=self.eos_ids,
            drops_first_space=self.drops_first_space,
        )


def byte_vocabulary() -> Vocabulary:
    """Token `b` is the byte `b`, and token 256 is EOS. It spells every text and needs no tokenizer."""
    return Vocabulary([bytes([byte]) for byte in range(256)] + [b""], frozenset({256}), (256,))


def vocabulary_of(tokenizer: Tokenizer, eos_token_ids: int | Iterable[int] | None = None) -> Vocabulary:
    """The tokenizer's vocabulary. Its EOS is the tokenizer's unless `eos_token_ids` names others."""
    table = token_table(tokenizer)
    if eos_token_ids is None:
        eos_ids = table.eos_ids
    else:
        eos_ids = (eos_token_ids,) if isinstance(eos_token_ids, int) else tuple(dict.fromkeys(map(int, eos_token_ids)))
    if not eos_ids:
        raise VocabularyError("no EOS token is known: set tokenizer.eos_token, or pass eos_token_ids")
    for token_id in eos_ids:
        if not 0 <= token_id < len(table.tokens):
            raise VocabularyError(f"the EOS id {token_id} is not among the tokenizer's {len(table.tokens)} tokens")
    if eos_ids == table.eos_ids:
        return table
    return replace(table, eos_ids=eos_ids, special_ids=table.special_ids | set(eos_ids))


_tables: "weakref.WeakKeyDictionary[Tokenizer, tuple[Hashable, Vocabulary]]" = weakref.WeakKeyDictionary()


def token_table(tokenizer: Tokenizer) -> Vocabulary:
    """As `vocabulary_of`, for reading text only: `eos_ids` may be empty."""
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise VocabularyError(f"expected a transformers tokenizer, not {type(tokenizer).__name__}")
    added = _added_tokens(tokenizer)
    named_special_ids = frozenset(tokenizer.all_special_ids)
    revision = (added, named_special_ids, tokenizer.eos_token_id)

    def find() -> Vocabulary:
        known = _tables.get(tokenizer)
        if known is None or known[0] != revision:
            special_ids = named_special_ids | {token_id for token_id, _, special in added if special}
            known = _tables[tokenizer] = (revision, _read(tokenizer, special_ids))
        return known[1]

    return single_flight((id(tokenizer), revision), find)


def _added_tokens(tokenizer: Tokenizer) -> tuple[tuple[int, str, bool], ...]:
    if _mistral_model(tokenizer) is not None:
        return ()
    return tuple((token_id, token.content, token.special) for token_id, token in tokenizer.added_tokens_decoder.items())


def _mistral_model(tokenizer: Tokenizer) -> Any:
    """The tokenizer inside a MistralCommonBackend, or None."""
    instruct = getattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer", None)
    return None if instruct is None else instruct.tokenizer


def _read(tokenizer: Tokenizer, special_ids: frozenset[int]) -> Vocabulary:
    eos_ids = () if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,)
    mistral = _mistral_model(tokenizer)
    if hasattr(mistral, "id_to_byte_piece"):
        tokens = [
            mistral.id_to_piece(token_id).encode() if token_id in special_ids else mistral.id_to_byte_piece(token_id)
            for token_id in range(mistral.n_words)
        ]
        return Vocabulary(tokens, special_ids, eos_ids)

    if mistral is not None:
        pieces = dict(enumerate(mistral.vocab()))
        special_ids |= {mistral.unk_id}
        spell, drops_first_space = _speller([(_SPACE_MARK, " ")], _byte_fallback), True
    else:
        pieces = {token_id: piece for piece, token_id in tokenizer.get_vocab().items()}
        spell, drops_first_space = _spelling(tokenizer)
    tokens = [b""] * (max(pieces) + 1)
    for token_id, piece in pieces.items():
        tokens[token_id] = piece.encode() if token_id in special_ids else spell(piece)
    if added := [token_id for token_id, *_ in _added_tokens(tokenizer) if token_id not in special_ids]:
        apart = special_ids.union(added)
        letters = (i for i, piece in pieces.items() if len(piece) == 1 and piece.encode().isalpha() and i not in apart)
        _respell_added(tokenizer, tokens, added, next(letters, None))
    return Vocabulary(tokens, special_ids, eos_ids, drops_first_space)


def _respell_added(tokenizer: Tokenizer, tokens: list[bytes], added: list[int], letter: int | None) -> None:
    """An added token need not decode as its piece: a normalizer may put a space before it, or change its case.

    So it is decoded between two letters. One that has no one text there is given none, and so is never allowed.
    """
    if letter is None:
        raise _unsupported("a tokenizer with added tokens and no token for a letter")

    def between_letters(*token_ids: int) -> bytes:
        text: str = tokenizer.decode([letter, *token_ids, letter], clean_up_tokenization_spaces=False)
        return text.encode()[1:-1]

    for token_id in added:
        text = between_letters(token_id)
        # Bytes that are no whole characters cannot be read back from a text.
        if text != tokens[token_id].decode(errors="replace").encode():
            is_steady = "\ufffd".encode() not in text and between_letters(token_id, token_id) == text * 2
            tokens[token_id] = text if is_steady else b""


def _spelling(tokenizer: Tokenizer) -> tuple[Callable[[str], bytes], bool]:
    """How a piece becomes bytes, and whether the first space is dropped."""
    if hasattr(tokenizer, "backend_tokenizer"):
        decoder = tokenizer.backend_tokenizer.decoder
        if decoder is not None:
            if isinstance(state := decoder.__getstate__(), bytes):
                return _decoder_spelling(json.loads(state))
            # fastokens stands in for the backend, and describes only the whole tokenizer.
            return _decoder_spelling(json.loads(tokenizer.backend_tokenizer.to_str())["decoder"])
    elif hasattr(tokenizer, "sp_model"):
        return _speller([(_SPACE_MARK, " ")], _byte_fallback), True
    elif hasattr(tokenizer, "byte_decoder"):
        return _byte_level(tokenizer.byte_decoder), False
    elif type(tokenizer).__name__ == "ByT5Tokenizer":
        return _byte_level({chr(byte): byte for byte in range(256)}), False
    raise _unsupported(type(tokenizer).__name__)


def _decoder_spelling(decoder: dict[str, Any]) -> tuple[Callable[[str], bytes], bool]:
    replacements: list[tuple[str, str]] = []
    to_bytes: Callable[[str], bytes] = str.encode
    drops_first_space = fused = False
    for step in decoder.get("decoders", [decoder]):
        match step:
            case {"type": "ByteLevel"}:
                from transformers.convert_slow_tokenizer import bytes_to_unicode

                alphabet: dict[int, str] = bytes_to_unicode()  # type: ignore[no-untyped-call]
                to_bytes, fused = _byte_level({letter: byte for byte, letter in alphabet.items()}), True
            case {"type": "ByteFallback"}:
                to_bytes = _byte_fallback
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                replacements.append((old, new))
            case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme}:
                replacements.append((mark, " "))
                drops_first_space = scheme != "never"
            case {"type": "Fuse"}:
                fused = True
            # Before the pieces are fused, Strip would take a space from every one of them.
            case {"type": "Strip", "content": " ", "start": 0 | 1 as count, "stop": 0} if fused:
                drops_first_space = count == 1
            case _:
                raise _unsupported(f"a tokenizer with a {step['type']} decoder")
    return _speller(replacements, to_bytes), drops_first_space


def _speller(replacements: list[tuple[str, str]], to_bytes: Callable[[str], bytes]) -> Callable[[str], bytes]:
    def spell(piece: str) -> bytes:
        for old, new in replacements:
            piece = piece.replace(old, new)
        return to_bytes(piece)

    return spell


def _byte_level(alphabet: dict[str, int]) -> Callable[[str], bytes]:
    def to_bytes(piece: str) -> bytes:
        try:
            return bytes(map(alphabet.__getitem__, piece))
        except KeyError:  # An added token with a character outside the alphabet stays as it is written.
            return piece.encode()

    return to_bytes


def _byte_fallback(piece: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.encode()


def _unsupported(what: str) -> VocabularyError:
    return VocabularyError(
        f"cannot tell which bytes each token adds for {what}; byte-level BPE and SentencePiece tokenizers work"
    )
