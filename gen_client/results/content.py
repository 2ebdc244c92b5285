"""The content of an assistant's message: its text without reasoning, calls and their markers."""

from gen_client.guides.base import Guide
from gen_client.guides.markup import before_partial
from gen_client.guides.reasoning import Reasoned, ReasoningBlock, answer_of
from gen_client.results.parts import ParseNode
from gen_client.tools.guide import Calls, tools_in


def has_markup(guide: Guide | None) -> bool:
    """Only a reading of the guide can tell its content from the rest."""
    return guide is not None and (isinstance(guide, Reasoned) or bool(tools_in(guide)))


def content_of(
    text: str, block: ReasoningBlock | None, match: ParseNode | None, markers: list[str] | None = None
) -> str:
    """`text` holds the prefix, and `match` is its reading if the guide `has_markup`.

    A text that goes on comes with the `markers` that may end a stretch of content. The result is then the start of
    the content that the whole turn will have.
    """
    block = block and block._replace(prefix="")
    if match is None:
        return answer_of(text, block, may_go_on=markers is not None)
    if isinstance(match.part, Reasoned):
        answers = [child for child in match.children if child.label == Reasoned.ANSWER]
        if not answers:
            return ""
        match, start = answers[0], answers[0].start
    else:
        start = len(text) - len(answer_of(text, block, may_go_on=markers is not None))
    pieces = []
    for inner in match.walk():
        if isinstance(inner.part, Calls) and inner.end > inner.start - len(inner.part.trigger):
            pieces.append(text[start : inner.start - len(inner.part.trigger)])
            start = inner.end
    last = text[start : match.end]
    if markers is not None:
        last = before_partial(last, *markers).rstrip()
    if not pieces:
        # Whitespace before the template's own closer is part of that.
        return last.rstrip() if block and block.answer_close else last
    # The first piece keeps its leading space, since a stream has sent it before any call is known.
    first, *later = [*pieces, last]
    return "\n".join(filter(None, [first.rstrip(), *map(str.strip, later)]))
