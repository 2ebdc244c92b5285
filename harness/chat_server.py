"""A real `maskwire serve` process on loopback, and a tiny model for it."""

import contextlib
import http.client
import json
import sys

from prometheus_client.parser import text_string_to_metric_families

from harness.fleet import Process, free_port

SERVE_COMMAND = (sys.executable, "-m", "gen_client.cli.main", "serve")


def save_tiny_model(folder):
    """A Llama with random weights and SmolLM2's tokenizer. It all but never ends a text by itself."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=49152, max_position_embeddings=8192, initializer_range=0.5, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder)
    return str(folder)


class ChatServer(Process):
    """`flags` are those of `maskwire serve`, with underscores."""

    start_seconds = 600
    """A model may have to be downloaded."""

    def __init__(self, model, *, command=SERVE_COMMAND, env=None, **flags):
        flags = {"model": model, "listen": f"127.0.0.1:{free_port()}"} | flags
        self.model, self.address = flags.get("served_model_name", model), flags["listen"]
        self.url = f"http://{self.address}/v1"
        self.key = flags.get("api_key") or (env or {}).get("MASKWIRE_API_KEY", "")
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        super().__init__([*command, *arguments], {"MASKWIRE_API_KEY": ""} | (env or {}))

    def is_ready(self):
        return " serving " in self.output()

    def send(self, body, path="/v1/chat/completions", headers=None):
        """The open connection. A body of None makes a GET, and a dict is sent as JSON."""
        connection = http.client.HTTPConnection(self.address, timeout=300)
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, *arguments, **options):
        """As `send`, but it returns the status and the parsed answer."""
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def metric(self, name, **labels):
        with contextlib.closing(self.send(None, "/metrics")) as connection:
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
