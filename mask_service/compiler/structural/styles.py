"""XGrammar's styles of arguments, as spellings. In a delimiter, `~` stands for optional whitespace."""

from typing import Any

from maskwire_proto.v1.guide_pb2 import Spelling

_SCALARS = ("null", "boolean", "number")
_TYPES = (*_SCALARS, "array", "object", "string")
_DSML = "\uff5cDSML\uff5c"
_MINIMAX = "]<]minimax[>["


def _tagged(before_key: str, opens: dict[str, str], close: str, pad: str = "~", **others: Any) -> Spelling:
    """Whitespace may surround a value, except a string with no condition, of which it would be a part."""
    values = {kind: Spelling.Delimiters(open=text + pad, close=pad + close) for kind, text in opens.items()}
    values["padded"], values["string"] = values["string"], Spelling.Delimiters(open=opens["string"], close=close)
    fields: dict[str, Any] = {
        "open": f"~{before_key}",
        "separator": f"~{before_key}",
        "close": "~",
        "empty": "~",
    } | others
    return Spelling(parameters=Spelling.Parameters(values=values, raw_strings=True, gap="~", **fields), strict=True)


def _deepseek(name: str) -> Spelling:
    opens = dict.fromkeys(_TYPES, '" string="false">') | {"string": '" string="true">'}
    spelling = _tagged(f'<{name} name="', opens, f"</{name}>")
    del spelling.parameters.values["padded"]
    return spelling


def _cohere() -> Spelling:
    names = dict.fromkeys(_SCALARS, "json") | {"array": "list", "object": "dict", "string": "raw"}
    opens = {kind: f' type="{name}">' for kind, name in names.items()}
    nested = Spelling.Nested(item_open="<cofl:value")
    return _tagged('<cofl:value name="', opens, "</cofl:value>", after_key='"', nested=nested)


def _minimax_m3() -> Spelling:
    nested = Spelling.Nested(item_open=f"~{_MINIMAX}<item", item_close="item>", list_close="~")
    opens = dict.fromkeys(_TYPES, ">")
    spelling = _tagged(f"{_MINIMAX}<", opens, f"{_MINIMAX}</", "", empty="", after_second_key=">", nested=nested)
    spelling.excluding.append(_MINIMAX)
    return spelling


STYLES = {
    "json": Spelling(),
    "qwen_xml": _tagged("<parameter=", dict.fromkeys(_TYPES, ">"), "</parameter>"),
    "minimax_xml": _tagged('<parameter name="', dict.fromkeys(_TYPES, '">'), "</parameter>"),
    "minimax_m3_xml": _minimax_m3(),
    "deepseek_xml": _deepseek(f"{_DSML}parameter"),
    "deepseek_v4_1_xml": _deepseek(f"{_DSML} parameter"),
    "glm_xml": _tagged("<arg_key>", dict.fromkeys(_TYPES, "</arg_key>~<arg_value>"), "</arg_value>"),
    "cohere_xml": _cohere(),
    "kimi_k3_xml": _tagged(
        '<|open|>argument key="', {kind: f'" type="{kind}"<|sep|>' for kind in _TYPES}, "<|close|>argument<|sep|>"
    ),
    "gemma": Spelling(quote='<|"|>', strict=True),
}
