from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from gen_client import GuideError, Tools

BED = {"type": "object", "properties": {"bed": {"type": "string"}}, "required": ["bed"]}
WATER = {"name": "water", "parameters": BED}
SHOUTED = {"type": "OBJECT", "properties": {"bed": {"type": "STRING", "enum": None}}, "required": ["bed"]}


class SdkTool(BaseModel):
    name: str
    title: str | None = None
    input_schema: dict = Field(serialization_alias="inputSchema")


@pytest.mark.parametrize(
    "tools",
    [
        WATER,
        [{"type": "function", "function": WATER | {"description": None, "strict": True}}],
        [{"type": "function", **WATER}],
        [{"name": "water", "parameters": {"type": "object", "properties": BED["properties"]}, "required": ["bed"]}],
        [{"type": "function", "function": {"name": "water"}, "parameters": BED}],
        [{"name": "water", "input_schema": BED, "cache_control": {"type": "ephemeral"}}],
        {"tools": [{"name": "water", "inputSchema": BED, "outputSchema": {"type": "object"}}], "nextCursor": None},
        [SdkTool(name="water", input_schema=BED)],
        [{"function_declarations": [{"name": "water", "parameters": SHOUTED, "parameters_json_schema": None}]}],
        [{"toolSpec": {"name": "water", "inputSchema": {"json": BED}}}],
        [{"name": "water", "parameters": BED | {"type": "dict", "properties": {"bed": {"type": "str"}}}}],
    ],
)
def test_each_apis_definition_is_read(tools):
    assert Tools(tools).definitions == [{"type": "function", "function": WATER}]


def test_only_keywords_are_respelled():
    given = {"type": {"type": "float"}, "min_items": {"const": None}, "any": {"type": "any", "min_items": "2"}}
    (tool,) = Tools({"name": "f", "parameters": {"properties": given, "required": None}}).definitions
    standard = {"type": {"type": "number"}, "min_items": {"const": None}, "any": {"minItems": 2}}
    assert tool["function"]["parameters"] == {"properties": standard}


@pytest.mark.parametrize(
    ("kind", "given", "allowed"),
    [("INTEGER", "101", "101"), ("NUMBER", "1.5", "1.5"), ("BOOLEAN", "true", "true"), ("STRING", "101", '"101"')],
)
def test_geminis_enums_are_of_their_type(embedded, kind, given, allowed):
    parameters = {"type": "OBJECT", "properties": {"bed": {"type": kind, "format": "enum", "enum": [given]}}}
    guide = embedded.compile(Tools({"name": "f", "parameters": parameters}, format="llama3", choice="f"))
    assert guide.matcher(prefix=f'{{"name": "f", "parameters": {{"bed": {allowed}}}}}').is_complete


def test_functions_and_models_are_tools():
    def water(schema: Literal["north"], litres: Annotated[int, Field(gt=0)] = 2):
        """Waters a bed.

        Args:
            litres: How much.
        """

    class Weed(BaseModel):
        """Weeds a bed."""

        bed: str

    first, second = (tool["function"] for tool in Tools([water, Weed]).definitions)
    assert (first["name"], first["description"], first["parameters"]["required"]) == (
        "water",
        "Waters a bed.",
        ["schema"],
    )
    litres = first["parameters"]["properties"]["litres"]
    assert litres.items() >= {"type": "integer", "exclusiveMinimum": 0, "description": "How much."}.items()
    assert (second["name"], second["description"], second["parameters"]["required"]) == (
        "Weed",
        "Weeds a bed.",
        ["bed"],
    )


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"name": "f", "arguments": BED}, "'arguments'"),
        ({"name": "f", "parameters": [{"name": "bed"}]}, "one JSON Schema"),
        ({"name": "f", "parameters": BED, "inputSchema": BED}, "one JSON Schema"),
        ({"name": "f", "parameters": BED["properties"]}, "outside"),
        ({"name": "f", "parameters": {"bed": "string"}}, "'bed' outside"),
        ({"name": "f", "parameters": {"bed": {"enum": [1]}, "required": ["bed"]}}, "'bed' outside"),
        ({"name": "f", "parameters": {"type": "object", "bed": {}}}, "'bed' outside"),
        ({"name": "f", "parameters": {"pattern": {"type": "string"}}}, "'pattern' outside"),
        ({"name": "f", "parameters": {"title": {"description": "Of a book."}}}, "'title' outside"),
        ({"name": "f", "parameters": BED | {"day": {"type": "string"}}}, "'day' outside"),
        ({"name": "f", "parameters": BED, "required": ["day"]}, "beside"),
        ({"name": "f", **BED}, "'properties'"),
        ({"name": "f", "parameters": {"type": "array"}}, "object"),
        ({"name": "bash", "type": "bash_20250124"}, "only its API"),
        (lambda: None, "no name"),
    ],
)
def test_what_is_not_understood_is_refused(tool, message):
    with pytest.raises(GuideError, match=message):
        Tools([tool])


@pytest.mark.parametrize(
    ("choice", "allowed"),
    [
        (None, ("auto", "abc", False)),
        ("none", ("none", "abc", False)),
        ({"type": "any", "disable_parallel_tool_use": True}, ("required", "abc", True)),
        ({"any": {}}, ("required", "abc", False)),
        ({"type": "function", "function": {"name": "b"}}, ("required", "b", True)),
        ({"type": "tool", "name": "b"}, ("required", "b", True)),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "c"}]}, ("auto", "c", False)),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [{"function": {"name": "c"}}]}},
            ("required", "c", False),
        ),
        ({"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["a", "b"]}}, ("required", "ab", False)),
    ],
)
def test_each_apis_choice_is_read(choice, allowed):
    mode, names, is_single = Tools([{"name": name} for name in "abc"], choice=choice).allowed
    assert (mode, "".join(names), is_single) == allowed


@pytest.mark.parametrize("choice", ["d", {"type": "function"}, {"type": "auto", "only": "a"}, {"name": "d"}, 3])
def test_an_unknown_choice_is_refused(choice):
    with pytest.raises(GuideError, match="choice must be"):
        Tools([{"name": "a"}], choice=choice)
