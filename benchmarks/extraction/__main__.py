"""The share of fields that a small model extracts correctly, under our defaults, 0.1.0's and llguidance's."""

import argparse
import json
from statistics import mean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.extraction.task import SCHEMAS, SPLITS, documents, marks, prompt, slips
from gen_client import Json, MaskClient, generate
from harness.tables import table

MAX_NEW_TOKENS = 128
BATCH_SIZE = 30


def ours(model, tokenizer, cases, order, **options):
    guides = {domain: Json(schema, order=order) for domain, schema in SCHEMAS.items()}
    options |= {"batch_size": BATCH_SIZE, "max_new_tokens": MAX_NEW_TOKENS, "do_sample": False}
    each = [guides[case["domain"]] for case in cases]
    return [result.text for result in generate(model, MaskClient(tokenizer), map(prompt, cases), guide=each, **options)]


def with_llguidance(model, tokenizer, cases):
    from llguidance import LLMatcher, hf

    vocabulary = hf.from_tokenizer(tokenizer)
    grammars = [LLMatcher.grammar_from_json_schema(json.dumps(SCHEMAS[case["domain"]])) for case in cases]
    matchers = [LLMatcher(vocabulary, grammar) for grammar in grammars]
    chats = [[{"role": "user", "content": prompt(case)}] for case in cases]
    tokenizer.padding_side = "left"
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    start = inputs["input_ids"].shape[1]

    def mask(token_ids, scores):
        for matcher, row, row_scores in zip(matchers, token_ids, scores, strict=True):
            if len(row) > start and not matcher.is_stopped():
                assert matcher.consume_token(int(row[-1])), matcher.get_error()
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            row_scores[allowed[: len(row_scores)] == 0] = -torch.inf
        return scores

    output = model.generate(**inputs, logits_processor=[mask], max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
    return tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)


SETTINGS = {
    "defaults": lambda *task: ours(*task, order="required"),
    "weigh=False": lambda *task: ours(*task, order="required", weigh=False),
    "0.1.0": lambda *task: ours(*task, order="schema", describe=False, weigh=False),
    "llguidance": with_llguidance,
}


def shares(cases, texts):
    marked = [(case["domain"], mark) for case, text in zip(cases, texts, strict=True) for mark in marks(case, text)]
    return [f"{mean(mark for domain, mark in marked if name in (domain, None)):.1%}" for name in [*SCHEMAS, None]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--split", choices=SPLITS, default="reported", help="choose defaults on the tuning split only")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    tokenizer, cases = AutoTokenizer.from_pretrained(arguments.model), documents(arguments.split)
    outputs = ((name, SETTINGS[name](model, tokenizer, cases)) for name in arguments.settings)
    rows = (
        (name, *shares(cases, texts), *map(sum, zip(*map(slips, cases, texts), strict=True))) for name, texts in outputs
    )
    table(["Fields right", *SCHEMAS, "all", "made up", "missed"], rows)


if __name__ == "__main__":
    main()
