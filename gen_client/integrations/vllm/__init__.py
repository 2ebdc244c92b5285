"""The vLLM plug-in. vLLM carries on without one whose import fails, so this module imports nothing that could."""

import os


def register() -> None:
    """vLLM calls this in each of its processes, wherever maskwire is installed. What it raises stops the server."""
    if os.environ.get("MASKWIRE", "").strip().lower() not in ("", "off"):
        from gen_client.integrations.vllm.attach import attach

        attach()
