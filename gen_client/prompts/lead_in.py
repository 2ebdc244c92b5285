"""Words that begin the assistant's turn, so that a bare value is what the model would write next.

Asked "What is 7 times 8?", a model begins "7 times 8 is ...", and masks that take only an integer end it at 7. After
"The answer is" it writes 56.
"""

import json
from collections.abc import Sequence

from gen_client.client import CompiledGuide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Choice, Json, Regex
from gen_client.prompts.phrases import MOST_OPTIONS_TOLD, value_phrase
from gen_client.prompts.places import root_place
from maskwire_proto.errors import TokenRejected

LEAD_IN = "The answer is"


def takes_lead_in(compiled: CompiledGuide) -> bool:
    """Not if the guide's own opening shows the model what is due, as a brace does, or if it has room for a sentence."""
    guide = compiled.guide
    if isinstance(guide, Json):
        root = root_place(guide.text)
        return root.values() is not None or (value_phrase(root) is not None and not root.types() & {"array", "object"})
    if isinstance(guide, Regex | Grammar):
        has_words = any(map(str.isalpha, compiled.matcher().forced_text().decode(errors="ignore")))
        return not (has_words or any(_starts_with(compiled, words) for words in (LEAD_IN, LEAD_IN.lower())))
    return isinstance(guide, Choice)


def _starts_with(compiled: CompiledGuide, text: str) -> bool:
    for start in (text, f" {text}"):
        try:
            compiled.matcher(prefix=start)
        except TokenRejected:
            continue
        return True
    return False


def follow_up(options: Sequence[str], is_json: bool) -> str:
    """What asks for the value once the model has answered in its own words.

    Options are listed as JSON, since after a sentence that lists them a small model takes the first.
    """
    if not options:
        return "Answer:"  # After the same lead-in, the model would say the same again.
    listed = ", ".join(options if is_json else (json.dumps(each.strip(), ensure_ascii=False) for each in options))
    told = f'"options": [{listed}], ' if len(options) <= MOST_OPTIONS_TOLD else ""
    return f'{{{told}"answer":' + ("" if is_json else ' "')
