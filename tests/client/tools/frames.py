"""Chat templates written for these tests, each with another frame around the assistant's whole turn."""

from client.tools.templates import JSON, KIND, RAW, looped, members


def framed(turn, prompt="", macros=""):
    """In `turn`, `T` is the reasoning, `X` the content and `each` the calls."""
    return (
        macros + "{% if tools %}<|im_start|>system {{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.role == 'assistant' %}"
        "{% set T, X, each = m.reasoning_content or '', m.content or '', m.tool_calls or [] %}" + turn + "{% else %}"
        "{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant:" + prompt + "{% endif %}"
    ).replace("%}\n", "%}{{ '\\n' }}")


def when(condition, text, otherwise=""):
    return "{% if " + condition + " %}" + text + "{% else %}" + otherwise + "{% endif %}"


def section(name, text):
    return f"<|+|>{name}<|:|>{text}<|-|>{name}<|:|>"


def sections(thinks):
    """The prompt opens the first section, which the switch may make the answer's."""
    arguments = members("<|+|>arg {{ k }} " + KIND + "<|:|>" + RAW + "<|-|>arg<|:|>")
    calls = section("acts", looped("<|+|>act {{ f.name }} {{ loop.index }}<|:|>" + arguments + "<|-|>act<|:|>"))
    turn = when(thinks, section("mind", "{{ T }}")) + section("say", "{{ X }}") + when("each", calls) + "<|-|>turn<|:|>"
    return framed(turn, when(thinks, "<|+|>mind<|:|>", "<|+|>say<|:|>"))


NAMED = "{{ f.name }}<|:|>" + JSON
THINK = when("T", "<think>{{ T }}</think>")
ELEMENTS = (
    "{% macro e(v) %}{% if v is mapping %}{% for k, w in v.items() %}]<]n[>[<{{ k }}>{{ e(w) }}]<]n[>[</{{ k }}>"
    "{% endfor %}{% elif v is string %}{{ v }}{% elif v is sequence %}{% for w in v %}]<]n[>[<li>{{ e(w) }}]<]n[>[</li>"
    "{% endfor %}{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
TYPED_ELEMENTS = (
    "{% macro e(v) %} type=" + KIND + ">{% if v is mapping %}{% for k, w in v.items() %}<v name='{{ k }}'{{ e(w) }}"
    "{% endfor %}{% elif v is string %}{{ v }}{% elif v is sequence %}{% for w in v %}<v{{ e(w) }}{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}</v>{% endmacro %}"
)

FRAMES = {
    "recipients": framed(
        when("T", " to self<|:|>{{ T }}<|more|>assistant:")
        + when(
            "each",
            when("X", " to aside<|:|>{{ X }}<|more|>assistant:") + looped(" to " + NAMED, "<|more|>assistant:"),
            " to user<|:|>{{ X }}",
        )
    ),
    "sections": sections("thinking is not false"),
    "sections, off by default": sections("thinking"),
    "blocks with a bare name": framed(
        when("T", "<|mind|>{{ T }}<|-|><|+|>")
        + when("X", "<|say|>{{ X }}<|-|>" + when("each", "<|+|>"))
        + looped(NAMED + "<|-|>", "<|+|>"),
    ),
    "a plan before calls": framed(
        when(
            "each",
            "<|plan|>{{ T or X }}<|/plan|><|+|>[" + looped("{{ f | tojson }}", ", ") + "]<|-|>",
            "<|say|>{{ X }}<|/say|>",
        )
    ),
    "answer tags": framed(
        "<think>{{ T }}</think>\n<answer>\n{{ X }}" + looped("<do>{{ f | tojson }}</do>") + "\n</answer>", "<think>"
    ),
    "words for markers": framed(
        when("X", "all\n{{ X }}" + when("each", ">>>")) + looped("{{ f.name }}\n" + JSON, ">>>")
    ),
    "a close alone, and elements": framed(
        when("T", "<mm:think>{{ T }}")
        + "</mm:think>{{ X }}"
        + when(
            "each", "]<]n[>[<do>" + looped("]<]n[>[<f {{ f.name }}>{{ e(f.arguments) }}]<]n[>[</f>") + "]<]n[>[</do>"
        ),
        macros=ELEMENTS,
    ),
    "typed elements": framed(
        THINK + "{{ X }}" + looped("<f {{ f.name }}>" + members("<v name='{{ k }}'{{ e(v) }}") + "</f>"),
        macros=TYPED_ELEMENTS,
    ),
    "a marker after text before calls": framed(
        THINK + "{{ X }}" + when("X and each", "<|more|>") + looped("<|+|>" + NAMED + "<|-|>") + "<|over|>"
    ),
    "one wrapper for text and calls": framed(
        "<|+|>" + when("each", "{{ each[0].function | tojson }}", "{{ X }}") + "<|-|>"
    ),
    "unmarked calls after text": framed(
        "{{ X }}"
        + when(
            "each",
            "["
            + looped(
                "{{ f.name }}(" + members("{{ k }}=" + when("v is string", '"{{ v }}"', "{{ v }}"), ", ") + ")", ", "
            )
            + "]",
        )
    ),
    "reasoning required": framed(
        when("m.reasoning_content is defined", "<think>{{ T }}</think>", "{{ raise_exception('Reason.') }}")
        + "{{ X }}"
        + looped("<|+|>" + NAMED + "<|-|>"),
        "<think>",
    ),
}
