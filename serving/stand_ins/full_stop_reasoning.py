"""A reasoning parser for models that have none: with `enable_thinking`, the text up to the first full stop."""

from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.deepseek_r1_reasoning_parser import DeepSeekR1ReasoningParser
from vllm.reasoning.identity_reasoning_parser import IdentityReasoningParser


class FullStopParser(DeepSeekR1ReasoningParser):
    start_token = "~"
    end_token = "."

    def __new__(cls, tokenizer, *args, chat_template_kwargs=None, **kwargs):
        if (chat_template_kwargs or {}).get("enable_thinking", True):
            return super().__new__(cls)
        return IdentityReasoningParser(tokenizer)

    def is_reasoning_end(self, input_ids):
        """A full stop in the prompt does not count."""
        return False


ReasoningParserManager.register_module("full_stop", module=FullStopParser)
