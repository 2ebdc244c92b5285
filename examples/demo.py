"""Start the mask service on loopback, have a small model follow a Pydantic model and a regex, and stop the service."""

import math
import socket
import statistics
import subprocess
import sys
import time

import numpy as np
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Json, MaskClient, Regex, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=150)
    city: str


def print_spans(spans):
    for label, span in spans.items():
        print(f"  {label:<6} tokens {span.start:>2}:{span.end:<2}  p={math.exp(span.logprob):<9.3g} {span.text}")


def print_mask_latency(tokenizer, target, guide, token_ids):
    """Replay the output on a new client, which first has to ask the service for each mask and then remembers it."""
    with MaskClient(tokenizer, target=target) as client:
        compiled = client.compile(guide)
        mask = np.empty((len(tokenizer) + 31) // 32, np.int32)
        for label in ("a new client", "a warm client"):
            matcher, seconds = compiled.matcher(), []
            for token_id in token_ids:
                start = time.perf_counter()
                matcher.fill_mask(mask)
                matcher.advance(token_id)
                seconds.append(time.perf_counter() - start)
            median, most = statistics.median(seconds) * 1e6, max(seconds) * 1e6
            print(f"  mask latency over gRPC, {label}: median {median:.0f} µs, at most {most:.0f} µs")


def show(target):
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    with MaskClient(tokenizer, target=target, timeout_seconds=60) as client:
        prompt, guide = "Maria Lopez is 34 and lives in Lisbon. Who is she?", Json(Person)
        result = generate(model, client, prompt, guide=guide, fit=True, max_new_tokens=64)
        print(f"\n{prompt}\n  {result.value!r}")
        print_spans({pointer: span for pointer, span in result.fields.items() if pointer})
        print_mask_latency(tokenizer, target, guide, result.token_ids)

        pattern = r"People first walked on the Moon on (?P<month>[A-Z][a-z]+) (?P<day>\d\d?), (?P<year>\d{4})\."
        prompt, guide = "When did people first walk on the Moon?", Regex(pattern)
        result = generate(model, client, prompt, guide=guide, fit=True, max_new_tokens=32)
        print(f"\n{prompt}\n  {result.text}")
        print_spans({name: result.spans(pattern)[0].group(name) for name in ("month", "day", "year")})
        print_mask_latency(tokenizer, target, guide, result.token_ids)


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        target = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--listen", target, "--metrics-listen", "127.0.0.1:0", "--log-level", "warning"]
    with subprocess.Popen([sys.executable, "-m", "mask_service.cli", *flags]) as service:
        try:
            print(f"Started mask-service on {target}.")
            show(target)
        finally:
            service.terminate()
    print("\nStopped the service.")


if __name__ == "__main__":
    main()
