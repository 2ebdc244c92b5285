"""`maskwire warm`: has the service compile guides for models, ahead of traffic."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from gen_client.client import MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.kinds import Json
from gen_client.integrations.serving.startup import start_client
from maskwire_proto import rpc
from maskwire_proto.errors import GuideError


def warm(
    files: Sequence[str], read: Callable[[str], Guide], tokenizers: Sequence[str], connection: Mapping[str, Any]
) -> int:
    """A file that fails does not keep the others from the cache."""
    guides: dict[str, Guide] = {}
    for file in files:
        try:
            guides[file] = read(file)
        except (GuideError, OSError, ValueError) as error:
            print(f"{file}: {error}", file=sys.stderr)
    failed = len(guides) < len(set(files))
    for name in tokenizers:
        with _client(name, connection) as client:
            ready = 0
            for file, guide in guides.items():
                try:
                    for spelling in _spellings(guide):
                        client.compile(spelling).matcher().allowed_tokens()
                    ready += 1
                except GuideError as error:
                    print(f"{file}, for {name}: {error}", file=sys.stderr)
                    failed = True
            label = rpc.vocabulary_label(rpc.vocabulary_id(client.vocabulary.message().SerializeToString()))
            print(f"{name} (vocabulary {label}): {ready} of {len(set(files))} guides are ready")
    return int(failed)


def _spellings(guide: Guide) -> list[Guide]:
    """The service knows a schema by its text: the file's, ours for a dict, or what a server's `json.dumps` writes."""
    if not isinstance(guide, Json):
        return [guide]
    return [
        Json(schema, whitespace=guide.whitespace, order=guide.order, extra_keys=guide.extra_keys)
        for schema in (guide.text, guide.schema, json.dumps(guide.schema))
    ]


def _client(name: str, connection: Mapping[str, Any]) -> MaskClient:
    """With the vocabulary that a server would send, which depends on the model's EOS ids and its count of logits."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    try:
        config = AutoConfig.from_pretrained(name)
    except (OSError, ValueError):  # A tokenizer without a model.
        return MaskClient(tokenizer, **connection)
    try:
        generation = GenerationConfig.from_pretrained(name)
    except OSError:
        generation = GenerationConfig.from_model_config(config)
    return start_client(tokenizer, generation.eos_token_id, config.get_text_config().vocab_size, connection, name)
