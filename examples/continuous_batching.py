"""A decode loop of your own, in which rows join and leave, with one message to the engine for each step.

Usage: python examples/continuous_batching.py [ADDRESS], where ADDRESS is that of a mask service.
"""

import sys
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from gen_client import Choice, Json, MaskClient, Matcher, Regex

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)
client = MaskClient(tokenizer, target=sys.argv[1] if len(sys.argv) > 1 else None)

MOST_ROWS = 2
waiting = deque(
    [
        ("The first Moon landing was on ", Regex(r"\d{4}-\d\d-\d\d")),
        ("Is ice cold? Answer:", Choice([" yes", " no"])),
        ("Three primes in JSON: ", Json({"type": "array", "items": {"type": "integer"}, "minItems": 3, "maxItems": 3})),
        ("The capital of Portugal is", Regex(r" [A-Z][a-z]{3,9}\.")),
    ]
)


@dataclass
class Request:
    prompt: str
    matcher: Matcher
    unfed: list[int]
    output: list[int] = field(default_factory=list)
    cache: DynamicCache = field(default_factory=DynamicCache)


@torch.no_grad()
def forward(requests):
    """The next logits of each request. A serving engine does this in one pass, over a paged cache."""
    outputs = [model(torch.tensor([request.unfed]), cache=request.cache, logits_to_keep=1) for request in requests]
    return torch.cat([output.logits[:, -1] for output in outputs])


batch = client.batch()
masks = np.empty((MOST_ROWS, (model.config.vocab_size + 31) // 32), np.int32)
running = []
while running or waiting:
    while waiting and len(running) < MOST_ROWS:
        prompt, guide = waiting.popleft()
        running.append(Request(prompt, client.compile(guide).matcher(max_tokens=24), tokenizer.encode(prompt)))

    batch.submit([request.matcher for request in running])
    logits = forward(running)  # The masks travel meanwhile.
    batch.collect(masks[: len(running)])

    allowed = np.unpackbits(masks[: len(running)].view(np.uint8), axis=1, count=logits.shape[1], bitorder="little")
    token_ids = logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf).argmax(dim=1).tolist()
    for request, token_id in zip(running, token_ids, strict=True):
        request.matcher.advance(token_id)
        request.unfed = [token_id]
        request.output.append(token_id)
        if request.matcher.is_finished:
            print(repr(request.prompt), "->", repr(tokenizer.decode(request.output, skip_special_tokens=True)))
    running = [request for request in running if not request.matcher.is_finished]
client.close()
