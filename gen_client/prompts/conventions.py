"""How a model writes its turn, as read from its chat template."""

from functools import cached_property

from gen_client.prompts.reasoning import TurnMarkers, turn_markers
from gen_client.prompts.template import ChatTemplate
from gen_client.tools.derivation import derived_format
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
        return derived_format(self.template, self.markers)
