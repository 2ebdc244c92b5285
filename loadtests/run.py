"""Runs each locust scenario against a new local service and Redis, and writes the figures and locust's reports."""

import argparse
import contextlib
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import workload
from harness.chat_server import ChatServer, save_tiny_model
from harness.fleet import Redis, Service
from harness.tables import markdown

SCENARIOS = {
    "warm": ["WarmDecoding"],
    "new-schemas": ["NewSchemas"],
    "mixed": ["WarmDecoding", "NewSchemas", "Pathological"],
    "chat": ["Chatting"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--seconds", type=int, default=20, help="for each scenario")
    parser.add_argument("--users", type=int, default=8)
    parser.add_argument("--rows", type=int, default=16, help="sequences in each user's batch")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--model", help="for `maskwire serve` in the chat scenario; default: a tiny one")
    parser.add_argument("--output", type=Path, default=Path("build/loadtest"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)

    header, rows = ["Scenario", "User", "Request", "p50", "p99", "p99.9", "Each second", "Failures"], []
    failed = False
    for scenario in arguments.scenarios:
        stem = arguments.output / scenario
        with Redis() as redis, Service(redis=redis.url) as service, contextlib.ExitStack() as stack:
            flags = {
                "locustfile": Path(__file__).with_name("locustfile.py"),
                "host": service.target,
                "users": arguments.users,
                "spawn-rate": arguments.users,
                "run-time": arguments.seconds,
                "rows": arguments.rows,
                "tokenizer": arguments.tokenizer,
                "corpus": arguments.corpus or "",
                "csv": stem,
                "html": f"{stem}.html",
                "loglevel": "WARNING",
            }
            if scenario == "chat":
                model = arguments.model or save_tiny_model(stack.enter_context(tempfile.TemporaryDirectory()))
                flags["chat-url"] = stack.enter_context(ChatServer(model, target=service.target)).url
            command = [sys.executable, "-m", "locust", "--headless", "--only-summary", *SCENARIOS[scenario]]
            command += [f"--{flag}={value}" for flag, value in flags.items()]
            done = subprocess.run(command, capture_output=True, text=True, timeout=arguments.seconds + 300)
        if done.returncode != 0:
            failed = True
            print(done.stdout + done.stderr, file=sys.stderr)
        with open(f"{stem}_stats.csv", encoding="utf-8") as file:
            for line in csv.DictReader(file):
                if line["Name"] != "Aggregated":
                    cells = [scenario, *(line[column] for column in ("Type", "Name", "50%", "99%", "99.9%"))]
                    cells += [f"{float(line['Requests/s']):.1f}", line["Failure Count"]]
                    rows.append(cells)

    summary = markdown(header, rows) + f"\nA step is {arguments.rows} rows.\n"
    (arguments.output / "summary.md").write_text(summary, encoding="utf-8")
    print(f"{summary}This table and locust's reports are in {arguments.output}.")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
