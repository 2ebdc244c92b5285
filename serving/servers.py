"""A real server on loopback, and requests to it through the `openai` client."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

from harness.fleet import Process, free_port

HERE = Path(__file__).parent
KINDS = os.environ.get("SERVERS", "").split() or ["vllm", "sglang"]
REASONING = {
    "vllm": [f"--reasoning-parser-plugin={HERE}/stand_ins/full_stop_reasoning.py", "--reasoning-parser=full_stop"],
    "sglang": ["--reasoning-parser=qwen3"],
}
DRAFTS = '--speculative-config={"method":"ngram","num_speculative_tokens":3}'


class InferenceServer(Process):
    start_seconds = 900

    def __init__(self, kind, *options, masks="embedded", **variables):
        self.kind, self.port = kind, free_port()
        self.is_smol = "MODEL" not in variables
        self.opener = "~" if kind == "vllm" else "<think>" if self.is_smol else "[THINK]"
        idle = ["--sleep-on-idle", "--skip-server-warmup", "--enable-metrics"] if kind == "sglang" else []
        command = [HERE / "run", kind, self.port, "--served-model-name=model", *idle, *options]
        super().__init__(command, {"MASKWIRE": masks} | variables)
        self.client = openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key="none", max_retries=0)

    def is_ready(self):
        with socket.socket() as probe:
            has_started = "Application startup complete" in self.output()
            return has_started and probe.connect_ex(("127.0.0.1", self.port)) == 0

    def request(self, prompt="Go.", *, fit=True, thinks=False, opens=True, extra=None, **options):
        """The arguments of a chat completion. `regex`, `choice` and `grammar` are put where this server reads them.

        With `thinks` the prompt `opens` the reasoning, since these models would never do so by themselves.
        """
        body = {"chat_template_kwargs": {"enable_thinking": thinks}} | (extra or {})
        # A system turn keeps the template from writing its own, longer one.
        messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": prompt}]
        if thinks and opens and self.opener == "[THINK]":  # Mistral's parser looks for it in the output alone.
            options["logit_bias"] = options.get("logit_bias", {}) | {str(self.tokens(self.opener)[0]): 60}
        elif thinks and opens:
            messages.append({"role": "assistant", "content": self.opener})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        guide = {name: options.pop(name) for name in ("regex", "choice", "grammar") if name in options}
        if self.kind == "vllm":
            body |= ({"structured_outputs": guide} if guide else {}) | {"vllm_xargs": {"maskwire_fit": int(fit)}}
        else:
            body |= {"ebnf" if name == "grammar" else name: value for name, value in guide.items()}
            body |= {"custom_params": {"maskwire_fit": fit}}
        if thinks and self.kind == "sglang":
            options["reasoning_effort"] = "high"  # For Mistral's parser.
        if (schema := options.pop("schema", None)) is not None:
            options["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        return {
            "model": "model",
            "messages": messages,
            "max_tokens": 24,
            "temperature": 0,
            "extra_body": body,
        } | options

    def create(self, *prompt, **options):
        return self.client.chat.completions.create(**self.request(*prompt, **options))

    def ask(self, *prompt, **options):
        return self.create(*prompt, **options).choices[0]

    def text(self, *prompt, **options):
        return self.ask(*prompt, **options).message.content

    def respond(self, schema, **options):
        """Through the Responses API."""
        text = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        body = {"chat_template_kwargs": {"enable_thinking": False}}
        return self.client.responses.create(
            model="model", input="Go.", text=text, max_output_tokens=24, temperature=0, extra_body=body, **options
        )

    def complete(self, schema, stream):
        body = {"response_format": self.request(schema=schema)["response_format"]}
        return self.client.completions.create(model="model", prompt="Go.", stream=stream, extra_body=body)

    def generate(self, schema, stream):
        """Through SGLang's own route. It returns the body's text."""
        sampling = {"json_schema": json.dumps(schema), "max_new_tokens": 24, "temperature": 0}
        body = {"text": "Go.", "sampling_params": sampling, "stream": stream}
        return self.client.post("/../generate", body=body, cast_to=str)

    def routes(self):
        """Each takes a schema, and `stream`."""
        routes = [lambda schema, stream: self.create(schema=schema, stream=stream), self.complete, self.respond]
        return [*routes, self.generate] if self.kind == "sglang" else routes

    def tokens(self, text):
        return self.client.post("/../tokenize", body={"model": "model", "prompt": text}, cast_to=object)["tokens"]

    def eagerness(self, text):
        """A `logit_bias` for the first token of the text."""
        return {str(self.tokens(text)[0]): 100}

    def eagerness_to_stop(self):
        return self.eagerness("<|im_end|>" if self.is_smol else "<|endoftext|>")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/../metrics", cast_to=str))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        (sample,) = (sample for sample in samples if labels.items() <= sample.labels.items())
        return sample.value

    def pieces(self, *prompt, **options):
        chunks = self.create(*prompt, stream=True, **options)
        return (chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def together(function, items, most=64):
    with ThreadPoolExecutor(most) as threads:
        return list(threads.map(function, items))
