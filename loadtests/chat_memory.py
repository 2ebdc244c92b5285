"""Resident memory of `maskwire serve`, with a tiny model and default limits, over good and bad requests at once.

It fails if a request has another status than it should, or a good one another output than it has alone.
"""

import argparse
import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil

from harness.chat_server import ChatServer, save_tiny_model

MIB = 1 << 20


def request(number):
    """Each has a prompt of its own, and each schema is new."""
    body = {"messages": [{"role": "user", "content": f"{number} " + "and more " * (number % 30)}], "max_tokens": 12}
    schema = {"type": "object", "properties": {f"key{number}": {"type": "integer"}}, "required": [f"key{number}"]}
    return (
        body
        | [
            {},
            {"structured_outputs": {"json": schema}},
            {
                "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
                "tool_choice": "required",
            },
            {"n": 2, "seed": number, "logprobs": True, "top_logprobs": 3},
            {"stop": str(number), "ban": "e", "structured_outputs": {"regex": "[a-z ]+"}},
        ][number % 5]
    )


def send(server, number):
    """Of ten requests, one is malformed, one abandoned, and now and then one too large. Returns a good one's output."""
    body, expected = request(number // 10 + number), 200
    if number % 10 == 0:
        with contextlib.closing(server.send(body | {"stream": True, "max_tokens": 4000})) as connection:
            connection.getresponse().readline()
        return None
    if number % 100 == 5:
        body, expected = b" " * (9 * MIB), 413
    elif number % 10 == 5:
        body, expected = (b'{"messages": [' if number % 20 == 5 else body | {"stop_regex": f"({number}"}), 400
    status, answer = server.ask(body)
    if status != expected:
        sys.exit(f"request {number} has the status {status}: {answer}")
    return [choice["message"]["content"] for choice in answer.get("choices", ())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help="memory is read after each quarter of them")
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    quarter, readings, outputs = arguments.requests // 4, [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        ChatServer(save_tiny_model(folder)) as server,
        ThreadPoolExecutor(arguments.clients) as pool,
    ):
        print(f"{'requests':>8}{'server':>10}{'its workers':>13}   MiB")
        for start in range(0, 4 * quarter, quarter):
            outputs += pool.map(lambda number: send(server, number), range(start, start + quarter))
            parts = ([psutil.Process(server.process.pid)], server.children())
            readings.append([sum(process.memory_info().rss for process in part) / MIB for part in parts])
            print("{:8,}{:10.0f}{:13.0f}".format(len(outputs), *readings[-1]), flush=True)
        growth = (last / first - 1 for first, last in zip(readings[0], readings[-1], strict=True))
        print("{:>8}{:+10.1%}{:+13.1%}".format("growth", *growth))
        if changed := [number for number in range(0, len(outputs), 13) if send(server, number) != outputs[number]]:
            sys.exit(f"alone, the requests {changed} have other outputs")


if __name__ == "__main__":
    main()
