"""Chat templates written for these tests, each with another way to call tools."""


def chat(calls, reasoning="", prompt="", tools="{% if tools %}<tools>{{ tools | tojson }}</tools>{% endif %}"):
    """In `calls`, `each` is the turn's list."""
    calls = calls and "{% if m.tool_calls %}{% set each = m.tool_calls %}" + calls + "{% endif %}"
    template = (
        tools
        + "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        + reasoning
        + "{{ m.content }}"
        + calls
        + "<|im_end|>{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt + "{% endif %}"
    )
    return template.replace("%}\n", "%}{{ '\\n' }}")  # Jinja would trim these.


def looped(call, separator=""):
    """In `call`, `f` is the function and `c` the call."""
    between = "{% if not loop.last %}" + separator + "{% endif %}"
    return "{% for c in each %}{% set f = c.function %}" + call + between + "{% endfor %}"


def members(member, separator=""):
    between = "{% if not loop.last %}" + separator + "{% endif %}"
    return "{% for k, v in f.arguments.items() %}" + member + between + "{% endfor %}"


JSON = "{{ f.arguments | tojson }}"
RAW = "{{ v if v is string else v | tojson }}"
KIND = (
    "{{ 'text' if v is string else 'nil' if v is none else 'flag' if v is boolean else 'num' if v is number"
    " else 'map' if v is mapping else 'seq' }}"
)
QUOTING = (
    "{% macro q(v) %}{% if v is string %}<q>{{ v }}<q>{% elif v is mapping %}{{ '{' }}"
    "{% for k, w in v | dictsort %}{{ k }}:{{ q(w) }}{{ '' if loop.last else ',' }}{% endfor %}{{ '}' }}"
    "{% elif v is sequence %}[{% for w in v %}{{ q(w) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
TAGGED = looped("<use {{ f.name }}>" + members("\n<arg {{ k }}>" + RAW + "</arg>") + "\n</use>")

TEMPLATES = {
    "header": chat(looped("<|to|>{{ f.name }}<|with|>" + JSON + "<|sent|>")),
    "array": chat("<|do|>[" + looped("{{ {'args': f.arguments, 'tool': f.name} | tojson }}", ", ") + "]<|done|>"),
    "indented": chat("Action:\n```json\n{{ each | map(attribute='function') | list | tojson(indent=2) }}\n```"),
    "name as key": chat("<|do|>[" + looped('{{ "{" }}"{{ f.name }}": ' + JSON + "}", ", ") + "]"),
    "id first": chat("<|calls|>" + looped("<|id|>{{ c.id }}<|name|>{{ f.name }}<|args|>" + JSON)),
    "id as name": chat(looped("<|call|>{{ c.id }}<|args|>" + JSON + "<|over|>")),
    "numbered": chat(looped("<call>{{ loop.index }}. {{ f.name }} " + JSON + "</call>", " ")),
    "name twice": chat(looped("<run:{{ f.name }}>" + JSON + "</run:{{ f.name }}>")),
    "string arguments": chat(looped("{{ '[RUN]' + f.name + '[WITH]' + f.arguments }}")),
    "one bare call": chat("{{ {'function': each[0].function.name, 'input': each[0].function.arguments} | tojson }}"),
    "pythonic": chat("[" + looped("{{ f.name }}(" + members("{{ k }}={{ v | tojson }}", ", ") + ")", ", ") + "]"),
    "repr": chat("<py>" + looped("{{ f.name }}(" + members("{{ k }}={{ '%r' % (v,) }}", ", ") + ")", "; ") + "</py>"),
    "tagged": chat(TAGGED),
    "printed": chat(looped("<use {{ f.name }}>" + members("<arg {{ k }}>\n{{ v }}\n</arg>") + "</use>")),
    "typed": chat(looped("<f n='{{ f.name }}'>" + members("<a k='{{ k }}' t='" + KIND + "'>" + RAW + "</a>") + "</f>")),
    "wrapped": chat(
        TAGGED.replace(RAW, "{% if v is string and '<' in v %}<![[{{ v }}]]>{% else %}" + RAW + "{% endif %}")
    ),
    "null content": chat(
        "{% if m.content is none %}<|do|>"
        + looped("<|f|>{{ f.name + '\\n' + f.arguments }}<|g|>", "\n")
        + "{{ '<|done|>' if each[1:] }}{% endif %}"
    ).replace("{{ m.content }}", "{{ m.content or '' }}"),
    "key twice": chat(looped("<use {{ f.name }}>" + members("<{{ k }}>" + RAW + "</{{ k }}>") + "</use>")),
    "quoted": QUOTING + chat(looped("<|c>{{ f.name }}{{ q(f.arguments) }}<c|>")),
}
