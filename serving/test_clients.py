"""Unchanged clients, with a model that can call tools."""

import json
import subprocess

from huggingface_hub import snapshot_download

from serving.servers import HERE, InferenceServer


def test_the_default_modes_give_valid_values(kind):
    model = snapshot_download(
        "ibm-granite/granite-4.0-350m", allow_patterns=["*.json", "*.jinja", "*.txt", "*.safetensors"]
    )
    with InferenceServer(kind, MODEL=model) as server:
        command = [HERE / "../build/serving/clients/bin/python", "-P", HERE / "clients.py", str(server.client.base_url)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-3000:]
    print(f"\n{kind}: {run.stdout}")
    values = json.loads(run.stdout.splitlines()[-1]).values()
    assert [value["city"] in ("Lisbon", "Oslo") and 1 <= value["guests"] <= 8 for value in values] == [True] * 4
