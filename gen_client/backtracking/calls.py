"""Where a guide allows either calls of tools or an answer in some format, the model's words count as an answer.

A model that wants to say "It is sunny" gives almost nothing to both `<tool_call>` and `{`. If the call won that toss,
an agent would call the same tool for ever.
"""

from gen_client.backtracking.base import Asking, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.tools.guide import tools_in


def as_answer(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    yield from ()
    guide, block = editor.transcript.guide, editor.transcript.block
    start = 0 if block is None else block.answer_start(cursor.text) or 0
    if guide is None or cursor.text[start:].strip():
        return None
    forms = [tools.written_as for tools in tools_in(guide.guide)]
    leads = [lead.strip().encode() for form in forms for lead in (form.lead, *form.other_leads) if lead.strip()]

    def may_begin_call(token_id: int) -> bool:
        text = b"".join(editor.vocabulary.tokens[token_id : token_id + 1]).lstrip()
        return any(lead.startswith(text) or text.startswith(lead) for lead in leads)

    matcher = editor.matcher_after_tokens(cursor.index, []) if may_begin_call(step.token_id) else None
    if matcher is None or may_begin_call(step.favourite):
        return None
    return editor.revise(cursor.offset, "", set(filter(may_begin_call, matcher.allowed_tokens())))
