"""Large guides beside their small versions, and a guide of 100 tools. Each figure is a median over new engines."""

import argparse
import json
import random
import time

import numpy as np

from gen_client import Json, MaskClient, Tools
from harness.tables import print_header, print_row
from harness.workload import WORDS, load_tokenizer, mask_rows

RUNS = 7


def pairs(rng):
    """A name, then the small and the large guide, and values that both accept."""
    phrases = [" ".join(rng.choices(WORDS, k=12)) for _ in range(20)]
    labels = [f"{rng.choice(WORDS)} {rng.choice(WORDS)} {number}" for number in range(50_000)]
    keys = [f"{rng.choice(WORDS)}_{number}" for number in range(300)]
    numbers = [[rng.randrange(1000) for _ in range(20)] for _ in range(20)]
    rows = [{key: rng.randrange(1000) for key in rng.sample(keys[:10], 6)} for _ in range(20)]

    def with_keys(count):
        return Json({"type": "object", "properties": {key: {"type": "integer"} for key in keys[:count]}}, order="any")

    yield "`maxLength` 100 and 100,000", *(Json({"type": "string", "maxLength": n}) for n in (100, 100_000)), phrases
    arrays = (Json({"type": "array", "items": {"type": "integer"}, "maxItems": n}) for n in (20, 100_000))
    yield "`maxItems` 20 and 100,000", *arrays, numbers
    yield "`enum` of 50 and 50,000", *(Json({"enum": labels[:n]}) for n in (50, 50_000)), labels[:50]
    yield "10 and 300 optional properties, any order", with_keys(10), with_keys(300), rows


def timings(tokenizer, guide, values):
    """Milliseconds to the first mask, and microseconds for a cold and a warm step."""
    client = MaskClient(tokenizer)
    (mask,), began = mask_rows(client, 1), time.perf_counter()
    compiled = client.compile(guide)
    compiled.matcher().fill_mask(mask)
    figures = [(time.perf_counter() - began) * 1e3]
    texts = [tokenizer.encode(json.dumps(value), add_special_tokens=False) for value in values]
    for _ in ("cold", "warm"):
        began = time.perf_counter()
        for tokens in texts:
            matcher = compiled.matcher()
            for token in tokens:
                matcher.fill_mask(mask)
                matcher.advance(token)
        figures.append((time.perf_counter() - began) * 1e6 / sum(map(len, texts)))
    return figures


def tool(rng):
    kinds = [{"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}, {"enum": rng.sample(WORDS, 4)}]
    properties = {name: {**rng.choice(kinds), "description": f"The {name}."} for name in rng.sample(WORDS, 5)}
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    name = f"get_{rng.choice(WORDS)}_{rng.getrandbits(24):x}"
    return {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}}


def tool_timings(tokenizer, rng):
    client, tools, figures = MaskClient(tokenizer), [tool(rng) for _ in range(100)], []
    (mask,) = mask_rows(client, 1)
    for _ in ("new", "one changed"):
        began = time.perf_counter()
        client.compile(Tools(tools)).matcher().fill_mask(mask)
        figures.append((time.perf_counter() - began) * 1e3)
        tools[50] = tool(rng)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="tekken")
    tokenizer, rng = load_tokenizer(parser.parse_args().tokenizer), random.Random(0)
    print_header("Small and large", "First mask, ms", "Cold step, µs", "Warm step, µs")
    for name, *guides, values in pairs(rng):
        small, large = (np.median([timings(tokenizer, g, values) for _ in range(RUNS)], axis=0) for g in guides)
        print_row(name, *(f"{a:.1f}, {b:.1f}" for a, b in zip(small, large, strict=True)))
    new, changed = np.median([tool_timings(tokenizer, rng) for _ in range(RUNS)], axis=0)
    print(
        f"\n100 tools of five parameters reach the first mask in {new:.1f} ms, and {changed:.1f} ms when one changes."
    )


if __name__ == "__main__":
    main()
