"""The SGLang back end, for `--grammar-backend maskwire`."""

from collections.abc import Callable
from typing import Any

NAME = "maskwire"
VERSIONS = ("1.0",)


def register() -> None:
    """SGLang calls this in each of its processes. It only logs an exception, and then refuses the back end's name."""
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType
    from sglang.srt.server_args import add_grammar_backend_choices

    register_grammar_backend(NAME, _create)
    HookRegistry.register(
        "sglang.srt.managers.tokenizer_manager.TokenizerManager.config_value", _as_xgrammar, HookType.AROUND
    )
    add_grammar_backend_choices([NAME])


def _create(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    """In the scheduler's constructor, so what it raises stops the server."""
    from gen_client.integrations.serving.startup import require_version

    require_version("sglang", VERSIONS)
    from gen_client.integrations.sglang.backend import create_backend

    return create_backend(tokenizer, vocab_size, eos_token_ids)


def _as_xgrammar(config_value: Callable[[Any, str], Any], manager: Any, name: str) -> Any:
    """The chat route leaves some tool calls unconstrained unless the back end reads XGrammar's structural tags."""
    value = config_value(manager, name)
    return "xgrammar" if name == "grammar_backend" and value == NAME else value
