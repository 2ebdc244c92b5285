"""How a model writes its turn, as read from its chat template."""

from functools import cached_property
from typing import Any

from gen_client.prompts.derivation import derived_format
from gen_client.prompts.escaping import Escaper
from gen_client.prompts.history import Message
from gen_client.prompts.proof import prove
from gen_client.prompts.reasoning import TurnMarkers, turn_markers
from gen_client.prompts.template import ChatTemplate
from gen_client.tools.formats import ToolFormat


class Conventions:
    def __init__(self, template: ChatTemplate) -> None:
        self.template = template

    @cached_property
    def markers(self) -> TurnMarkers:
        return turn_markers(self.template)

    @cached_property
    def tool_format(self) -> ToolFormat:
        """Raises GuideError if the template writes calls in a way that no format describes."""
        form = derived_format(self.template, self.markers)
        if self.template.quirks is not None:
            prove(self, form)
        return form

    def escaped(self, value: Any) -> Any:
        """For the caller's data, such as definitions of tools."""
        return value if self.template.builds_tokens else self.template.escaper(value)

    def escaped_message(self, message: Message) -> Message:
        """The assistant's own text keeps its markers of reasoning and calls, but cannot start another turn."""
        escaped: dict[str, Any] = self.escaped(message)
        if message["role"] == "assistant" and not self.template.builds_tokens:
            return escaped | {"content": self._turn_escaper(message["content"])}
        if message["role"] == "tool":
            return {**escaped, "content": self._with_closers_escaped(escaped["content"])}
        return escaped

    @cached_property
    def _turn_escaper(self) -> Escaper:
        header, own = self.template.header, " ".join(map(str, self.markers))
        return Escaper(text for text in self.template.escaper.controls if text in header and text not in own)

    def _with_closers_escaped(self, content: Any) -> Any:
        """As JSON may escape a slash, so a result that is JSON keeps its value."""
        if not isinstance(content, str):
            return [{key: self._with_closers_escaped(text) for key, text in part.items()} for part in content]
        for tag in self.template.result_closers:
            content = content.replace(tag, f"{tag[0]}\\{tag[1:]}")
        return content
