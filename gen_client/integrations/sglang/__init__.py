"""The SGLang back end, for `--grammar-backend maskwire`."""

import os
from typing import Any

NAME = "maskwire"
TESTED = ("0.5.22", "0.5.23", "1.0.1")


def register() -> None:
    """SGLang calls this in each of its processes. It only logs an exception, and then refuses the back end's name."""
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType
    from sglang.srt.server_args import add_grammar_backend_choices

    register_grammar_backend(NAME, _create)
    for target, hook in (
        ("sglang.srt.managers.tokenizer_manager.TokenizerManager.__init__", _after_front_end),
        ("sglang.srt.constrained.grammar_manager.GrammarManager.__init__", _after_manager),
    ):
        HookRegistry.register(target, hook, HookType.AFTER)
    add_grammar_backend_choices([NAME])


def _is_named(owner: Any) -> bool:
    """The hooks run wherever maskwire is installed, so this must not raise."""
    return getattr(getattr(owner, "server_args", None), "grammar_backend", None) == NAME


def _is_off() -> bool:
    return os.environ.get("MASKWIRE", "").strip().lower() == "off"


def _go_back_to_xgrammar() -> None:
    from sglang.srt.runtime_context import get_context

    get_context().override(NAME, grammar_backend="xgrammar")


def _create(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    """In the scheduler's constructor, so what it raises stops the server."""
    from gen_client.integrations.serving.startup import relying_on

    with relying_on("sglang"):
        from gen_client.integrations.sglang.backend import create_backend, create_stock_backend

        if _is_off():
            _go_back_to_xgrammar()
            return create_stock_backend(server_args, tokenizer, vocab_size, eos_token_ids)
        return create_backend(tokenizer, vocab_size, eos_token_ids)


def _after_manager(_: None, manager: Any, *arguments: Any, **options: Any) -> None:
    if (backend := getattr(getattr(manager, "grammar_backend", None), NAME, None)) is not None:
        from gen_client.integrations.serving.startup import announce, relying_on

        with relying_on("sglang"):
            from gen_client.integrations.sglang.proof import prove
            from gen_client.integrations.sglang.scheduler import join_ranks, take_over

            take_over(manager)
            prove(manager)
            join_ranks(manager)
        announce("sglang", TESTED, backend.client)


def _after_front_end(_: None, tokenizer_manager: Any, *arguments: Any, **options: Any) -> None:
    if not _is_named(tokenizer_manager):
        return
    if _is_off():
        _go_back_to_xgrammar()
        return
    from gen_client.integrations.serving.startup import convenience

    with convenience("its changes to the routes"):
        from gen_client.integrations.sglang.routes import adapt_routes

        adapt_routes(tokenizer_manager)
