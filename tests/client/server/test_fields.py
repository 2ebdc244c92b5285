"""Each field takes effect or is refused. `generate` and the model's own logits are the oracles."""

import base64
import io
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
import transformers
from PIL import Image

from gen_client import Ban, Choice, Grammar, Json, MaskClient, Regex, Replace, generate
from gen_client.server.translation import template_variables
from harness.chat_server import ChatServer

CHAT = [{"role": "user", "content": "Say something."}]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "boolean"}}, "required": ["a", "b"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "thing", "schema": SCHEMA}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
GRAMMAR = 'root ::= "(" root ")" | "x"'


@pytest.fixture(scope="module")
def model(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)


def choices(server, **fields):
    """Those of a whole response, which OpenAI's types accept, and to which a stream's chunks add up."""
    body = {"messages": CHAT, "max_tokens": 20} | fields
    status, whole = server.ask(body)
    assert status == 200, whole
    openai.types.chat.ChatCompletion.model_validate(whole)
    text = server.send(body | {"stream": True, "stream_options": {"include_usage": True}}).getresponse().read().decode()
    *events, done = [event.removeprefix("data: ") for event in text.removesuffix("\n\n").split("\n\n")]
    chunks = [openai.types.chat.ChatCompletionChunk.model_validate_json(event) for event in events]
    assert done == "[DONE]"
    assert chunks[-1].usage.total_tokens == whole["usage"]["total_tokens"]
    for choice in whole["choices"]:
        own = [each for chunk in chunks for each in chunk.choices if each.index == choice["index"]]
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice["finish_reason"]]
        for name in "content", "reasoning_content":
            assert "".join(getattr(each.delta, name, "") or "" for each in own) == (choice["message"].get(name) or "")
        if choice["logprobs"]:
            streamed = [token.bytes for each in own for token in each.logprobs.content]
            assert streamed == [token["bytes"] for token in choice["logprobs"]["content"]]
    return whole["choices"]


def content(server, **fields):
    (choice,) = choices(server, **fields)
    return choice["message"]["content"]


def test_requests_at_once_get_what_generate_gives_each_alone(server, model, embedded):
    letters = {"structured_outputs": {"regex": "[a-e]{30}"}}, {"guide": Regex("[a-e]{30}")}
    cases = [
        ({}, {}),
        ({"response_format": FORMAT, "fit": True}, {"guide": Json(SCHEMA), "fit": True}),
        ({"response_format": FORMAT, "describe": False}, {"guide": Json(SCHEMA), "describe": False}),
        ({"response_format": {"type": "json_object"}}, {"guide": Json({"type": "object"})}),
        ({"structured_outputs": {"json": SCHEMA, "order": "any"}}, {"guide": Json(SCHEMA, order="any")}),
        ({"structured_outputs": {"choice": ["yes", "no", "maybe"]}}, {"guide": Choice(["yes", "no", "maybe"])}),
        ({"structured_outputs": {"grammar": GRAMMAR}}, {"guide": Grammar(GRAMMAR)}),
        (letters[0] | {"weigh": False}, letters[1] | {"weigh": False}),
        (letters[0] | {"ban": "a", "ban_regex": "bb"}, letters[1] | {"rewrite": Ban(["a", re.compile("bb")])}),
        ({"replace": [{"find": "e", "replace": "3"}]}, {"rewrite": Replace("e", "3")}),
        ({"stop_regex": r"[st]\w"}, {"stop": r"[st]\w"}),
        ({"temperature": 0.7, "seed": 1}, {"temperature": 0.7, "seed": 1}),
        ({"temperature": 2, "top_k": 3, "seed": 2}, {"temperature": 2.0, "top_k": 3, "seed": 2}),
        ({"top_p": 0.8, "min_p": 0.2, "seed": 3}, {"top_p": 0.8, "min_p": 0.2, "seed": 3}),
        ({"n": 3, "seed": 4}, {"num_return_sequences": 3, "seed": 4, "do_sample": True}),
        ({"repetition_penalty": 0.2}, {"repetition_penalty": 0.2}),
    ]
    chats = [[{"role": "user", "content": "Say more. " * (1 + at % 5)}] for at in range(len(cases))]

    def batched_passes():
        return server.metric("maskwire_server_batch_rows_count") - server.metric(
            "maskwire_server_batch_rows_bucket", le="4.0"
        )

    before = batched_passes()
    with ThreadPoolExecutor(len(cases)) as pool:
        served = list(
            pool.map(lambda chat, case: choices(server, messages=chat, max_tokens=40, **case[0]), chats, cases)
        )
    assert batched_passes() > before
    for chat, (fields, options), own in zip(chats, cases, served, strict=True):
        alone = generate(model, embedded, [chat], max_new_tokens=40, **options)
        assert [choice["message"]["content"] for choice in own] == [each.text for each in alone], fields


def test_a_stop_is_literal_and_left_out(server):
    text = content(server)
    stop = text[20:27]
    (choice,) = choices(server, stop=[".*", stop], logprobs=True)
    assert (choice["message"]["content"], choice["finish_reason"]) == (text[: text.index(stop)], "stop")
    assert content(server, stop=text[:3]) == ""


def test_a_stop_never_cuts_a_format_short(server):
    assert content(server, structured_outputs={"regex": r"a\.b\.c"}, stop=".") == "a.b.c"


def test_logprobs_are_the_models_own(server, model, embedded):
    options = {"guide": Regex("[0-9]{3} [a-z]{4}"), "describe": False}
    fields = {"structured_outputs": {"regex": options["guide"].pattern}, "describe": False, "overruled": True}
    (choice,) = choices(server, logprobs=True, top_logprobs=3, **fields)
    alone = generate(model, embedded, CHAT, **options)
    assert [each["wanted"] for each in choice["overruled"]] == [each.wanted for each in alone.overruled] != []
    token_ids = embedded.tokenizer.encode(alone.prompt) + alone.token_ids[:-1]
    with torch.no_grad():
        rows = model(torch.tensor([token_ids])).logits[0, -len(alone.token_ids) : -1].log_softmax(dim=-1)
    tokens = choice["logprobs"]["content"]
    assert "".join(token["token"] for token in tokens) == alone.text
    for token, token_id, row in zip(tokens, alone.token_ids[:-1], rows, strict=True):
        assert token["logprob"] == pytest.approx(row[token_id].item(), abs=1e-3)
        assert [each["logprob"] for each in token["top_logprobs"]] == pytest.approx(row.topk(3)[0].tolist(), abs=1e-3)
        assert bytes(token["top_logprobs"][0]["bytes"]) == embedded.vocabulary.tokens[row.argmax()]


def test_a_bias_and_the_penalties(server, model, embedded):
    token_ids = embedded.tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    biased, output = embedded.tokenizer.encode(" Say")[0], []
    for _ in range(20):
        with torch.no_grad():
            logits = model(torch.tensor([token_ids + output])).logits[0, -1]
        logits[biased] += 18
        for token_id, count in Counter(output).items():
            logits[token_id] -= 1.5 * count + 2
        output.append(int(logits.argmax()))
    assert 1 < output.count(biased) < 20
    fields = {"logit_bias": {str(biased): 18}, "frequency_penalty": 1.5, "presence_penalty": 2}
    assert content(server, **fields) == embedded.tokenizer.decode(output)


def test_fit_gives_a_valid_value_and_says_that_it_was_cut(server):
    (choice,) = choices(server, response_format=FORMAT, fit=True)
    assert (json.loads(choice["message"]["content"]).keys(), choice["finish_reason"]) == ({"a", "b"}, "length")


def test_a_call_that_is_cut_short_is_left_out(server):
    (choice,) = choices(server, tools=[TOOL], tool_choice="required", max_tokens=8)
    assert (choice["message"], choice["finish_reason"]) == ({"role": "assistant", "content": ""}, "length")


def test_none_forbids_even_a_tool_of_that_name(server):
    (choice,) = choices(server, tools=[{"type": "function", "function": {"name": "none"}}], tool_choice="none")
    assert choice["message"]["content"]


def test_a_templates_variables_are_those_that_it_reads():
    source = "{% for turn in messages %}{% generation %}{{ turn.role }} is {{ mood }}{% endgeneration %}{% endfor %}"
    assert template_variables({"default": source, "other": "{{ tools }}{{ day }}"}) == {"mood", "day"}


def test_without_max_tokens_the_output_ends_with_the_context(server):
    status, answer = server.ask({"messages": [{"role": "user", "content": " a" * 8150}]})
    assert (status, answer["usage"]["total_tokens"]) == (200, 8192)


def picture(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "user"}]}, "messages[0]", "needs content"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role", "assistant"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0].text", "required"),
        ({"messages": [{"role": "tool", "tool_call_id": "x", "content": ""}]}, None, "no call"),
        ({"messages": [{"role": "user", "content": "", "images": ["x"]}]}, None, "would not reach"),
        ({"messages": picture("http://127.0.0.1:1/a.png")}, "messages[0].content[0].image_url.url", "no path or URL"),
        ({"messages": picture("docs/tokens.png")}, "messages[0].content[0].image_url.url", "no path or URL"),
        ({"messages": picture("data:,") * 9}, "messages", "8 images"),
        ({"messages": [{"role": "user", "content": "a " * 1_000_000}]}, "messages", "context length"),
        ({"max_tokens": 8192}, "messages", "context length"),
        ({"max_tokens": "5"}, "max_tokens", "integer"),
        ({"max_tokens": 5, "max_completion_tokens": 6}, "max_tokens", "differ"),
        ({"n": 17}, "n", "16 at most"),
        ({"temperature": -1}, "temperature", "greater"),
        ({"top_logprobs": 2}, "top_logprobs", "only with logprobs"),
        ({"logit_bias": {"49152": 1}}, "logit_bias", "49152 tokens"),
        ({"prediction": {}}, "prediction", "not supported"),
        ({"store": True}, "store", "False"),
        ({"stop": [""]}, "stop[0]", "at least 1"),
        ({"stop_regex": "("}, "stop_regex", "not a regex"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "g"}}}, None, "name some"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema", "required"),
        ({"response_format": FORMAT, "structured_outputs": {"regex": "a"}}, "structured_outputs", "one format"),
        ({"response_format": FORMAT, "fit": True, "max_tokens": 2}, None, "shortest"),
        ({"structured_outputs": {"json": {"type": "thing"}}}, None, "#/type"),
        ({"structured_outputs": {"regex": "a", "order": "any"}}, "structured_outputs", "only on"),
        ({"reasoning_effort": "low"}, None, "no markers"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs", "no variable"),
        ({"chat_template_kwargs": {"role": "poet"}}, "chat_template_kwargs", "no variable"),
        ({"replace": [{"find": [], "replace": "a"}]}, "replace[0].find", "at least 1"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_take_effect_is_refused(server, fields, param, cause):
    status, answer = server.ask({"messages": CHAT, "stream": True} | fields)
    assert (status, answer["error"]["type"], answer["error"]["param"]) == (400, "invalid_request_error", param)
    assert cause in answer["error"]["message"]


def test_nulls_and_labels_are_taken(server):
    idle = {"audio": None, "tools": [], "user": "u", "store": False, "frequency_penalty": 0, "model": "tiny"}
    assert content(server, temperature=1e-30, top_p=0.5, **idle) == content(server)


def test_images_and_reasoning(tmp_path):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 64}, "image_seq_len": 1}
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False, **sizes)
    processor.chat_template += "{% if add_generation_prompt %}<think>{% endif %}{# </think> #}"
    config = transformers.AutoConfig.from_pretrained(name)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config.text_config.update(sizes | {"num_key_value_heads": 2, "head_dim": 8})
    config.vision_config.update(sizes | {"image_size": 64})
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)

    def chat(image):
        image.save(file := io.BytesIO(), "PNG")
        return picture("data:image/png;base64," + base64.b64encode(file.getvalue()).decode())

    chats = [chat(Image.new("RGB", (40, 30), colour)) for colour in ("red", "blue")] + [CHAT]
    fields = {"structured_outputs": {"regex": "[a-z]{5}"}, "reasoning": 6, "logprobs": True}
    alone = generate(model, MaskClient(processor), chats, guide=Regex("[a-z]{5}"), reasoning=6, max_new_tokens=20)
    with ChatServer(str(tmp_path)) as server, ThreadPoolExecutor() as pool:
        served = pool.map(lambda messages: choices(server, messages=messages, **fields)[0], chats)
        for choice, own in zip(served, alone, strict=True):
            assert (choice["message"]["content"], choice["finish_reason"]) == (own.value, "stop")
            assert choice["message"]["reasoning_content"] == own.reasoning
            logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
            assert logprobs == pytest.approx(own.logprobs[:-1], abs=1e-4)
        assert server.ask({"messages": chat(Image.new("1", (8000, 8000)))})[0] == 400
