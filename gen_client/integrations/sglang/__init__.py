"""The SGLang back end, for `--grammar-backend maskwire`."""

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
        "sglang.srt.managers.tokenizer_manager.TokenizerManager.__init__", _after_front_end, HookType.AFTER
    )
    add_grammar_backend_choices([NAME])


def _create(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    """In the scheduler's constructor, so what it raises stops the server."""
    from gen_client.integrations.serving.startup import require_version

    require_version("sglang", VERSIONS)
    from gen_client.integrations.sglang.backend import create_backend

    return create_backend(tokenizer, vocab_size, eos_token_ids)


def _after_front_end(_: None, tokenizer_manager: Any, *arguments: Any, **options: Any) -> None:
    if tokenizer_manager.config_value("grammar_backend") == NAME:
        from gen_client.integrations.serving.startup import require_version

        require_version("sglang", VERSIONS)
        from gen_client.integrations.sglang.routes import adapt_routes

        adapt_routes(tokenizer_manager)
