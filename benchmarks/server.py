"""`maskwire serve` beside `transformers serve`: the same model in float32, and the same greedy requests in turn.

`transformers serve` ignores `response_format`, so every prompt names its keys. An agent's history is scripted, so that
both servers read the same chats whatever they answer. No request is sent twice, and no two agents start alike.
"""

import argparse
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import openai

from benchmarks.extraction import task
from harness.chat_server import ChatServer
from harness.fleet import Process, free_port
from harness.tables import print_header, print_row

CLIENTS = 16
TOOLS = {
    "find_order": ("Look up an order's items, status and parcel.", {"order_id": "The order's id"}),
    "track_parcel": ("Say where a parcel is now.", {"parcel_id": "The parcel's id"}),
    "cancel_order": ("Cancel an order that has not been shipped.", {"order_id": "The order's id"}),
    "search_products": ("Search the catalogue.", {"query": "Words to look for"}),
    "get_weather": ("Get the weather in a city.", {"city": "The city's name"}),
    "send_email": ("Send an email.", {"to": "The address", "subject": "One line", "body": "Plain text"}),
}
SHOPS = ("Alder Books", "Birch Tools", "Cedar Toys", "Damson Foods", "Elm Sports", "Fir Music")


class TransformersServer(Process):
    start_seconds = 600

    def __init__(self, model):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/v1"
        flags = ["--host=127.0.0.1", f"--port={port}", "--dtype=float32", "--device=cpu"]
        super().__init__([sys.executable, "-m", "transformers.cli.transformers", "serve", model, *flags])

    def is_ready(self):
        return "Uvicorn running" in self.output()


def extraction(document):
    """A request, and what counts the right keys of its answer."""
    schema = task.SCHEMAS[document["domain"]]
    keys = f"Use the keys {', '.join(schema['properties'])}. Answer with the JSON alone."
    messages = [{"role": "user", "content": f"{task.prompt(document)}\n\n{keys}"}]
    form = {"type": "json_schema", "json_schema": {"name": document["domain"], "schema": schema}}

    def marks(message):
        found = re.search(r"(?s)\{.*\}", message.content or "")  # Without a guide it may stand in a code fence.
        return task.marks(document, found[0] if found else "")

    return {"messages": messages, "response_format": form}, marks


def agent(number):
    """Six requests: three questions, each answered by a call and then in words."""
    tools = []
    for name, (description, parameters) in TOOLS.items():
        properties = {key: {"type": "string", "description": about} for key, about in parameters.items()}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        tools.append({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
    order, parcel = f"A-{4471 + number}", f"PX{90210 + number}"
    script = [
        (f"What is the status of order {order}?", "find_order", {"order_id": order}, {"status": "shipped"}),
        (f"Where is the parcel {parcel} now?", "track_parcel", {"parcel_id": parcel}, {"city": "Lisbon"}),
        ("What is the weather in Lisbon?", "get_weather", {"city": "Lisbon"}, {"sky": "clear", "celsius": 21}),
    ]
    replies = [f"Order {order} has been shipped.", f"The parcel {parcel} is in Lisbon.", ""]
    messages = [{"role": "system", "content": f"{SHOPS[number]} employs you to help its customers. Be brief."}]
    for at, ((question, name, arguments, result), reply) in enumerate(zip(script, replies, strict=True)):
        messages = [*messages, {"role": "user", "content": question}]
        yield {"messages": messages, "tools": tools}, lambda message, call=(name, arguments): [calls(message) == [call]]
        call = {"id": f"call{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages = [*messages, {"role": "assistant", "content": "", "tool_calls": [call]}]
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
        yield {"messages": messages, "tools": tools}, lambda message: [bool(message.content) and not calls(message)]
        messages = [*messages, {"role": "assistant", "content": reply}]


def calls(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]


def asker(server, model):
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
    return lambda request: client.chat.completions.create(model=model, temperature=0, max_tokens=200, **request)


def race(name, askers, requests, count):
    """Prints the mean of `count` tasks, which these requests make up."""
    seconds, tokens, marks = [0.0, 0.0], [0, 0], [[], []]
    for request, mark in requests:
        for at, ask in enumerate(askers):
            started = time.perf_counter()
            answer = ask(request)
            seconds[at] += time.perf_counter() - started
            tokens[at] += answer.usage.completion_tokens
            marks[at] += mark(answer.choices[0].message)
    cells = [
        f"{seconds[at] / count:.2f} s, {tokens[at] / count:.0f} tokens, {sum(marks[at])} of {len(marks[at])} right"
        for at in range(2)
    ]
    print_row(name, *cells, f"{seconds[0] / seconds[1]:.2f}")


def at_once(ask, documents):
    requests = [request for request, _ in islice(agent(len(SHOPS) - 1), 4)]
    requests += [extraction(document)[0] for document in documents[-8:]]
    topics = ("rivers", "bread", "the Moon", "chess")
    requests += [{"messages": [{"role": "user", "content": f"Write one sentence on {topic}."}]} for topic in topics]

    def output(request):
        message = ask(request).choices[0].message
        return message.content, calls(message)

    # Together first, so that no prompt is in the cache yet.
    with ThreadPoolExecutor(CLIENTS) as pool:
        together = list(pool.map(output, requests))
    same = sum(output(request) == each for request, each in zip(requests, together, strict=True))
    print(f"\nWith {CLIENTS} clients at once, {same} of {len(requests)} outputs are those of one at a time.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--documents", type=int, default=12)
    parser.add_argument("--agents", type=int, default=2, choices=range(1, len(SHOPS)))
    arguments = parser.parse_args()
    model, documents = arguments.model, task.documents("reported")
    with ChatServer(model, dtype="float32", device="cpu") as ours, TransformersServer(model) as theirs:
        askers = [asker(server, model) for server in (ours, theirs)]
        for ask in askers:
            ask({"messages": [{"role": "user", "content": "Say hello."}]})
        print_header("", "maskwire serve", "transformers serve", "Ratio of times")
        chosen = documents[:: len(documents) // arguments.documents][: arguments.documents]
        race("An extraction", askers, map(extraction, chosen), len(chosen))
        turns = [turn for number in range(arguments.agents) for turn in agent(number)]
        race("An agent of six turns", askers, turns, arguments.agents)
        at_once(askers[0], documents)


if __name__ == "__main__":
    main()
