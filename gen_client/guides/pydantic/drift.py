"""Checks that we can still find the constraints that Pydantic keeps inside validators.

Where it keeps them is private. If that changed, they would pass for custom validators, and a guide would quietly admit
what the type refuses. So we first convert a type for each kind of constraint, and look for it in the result.
"""

import functools
import json
from decimal import Decimal
from typing import Annotated, Any

from pydantic import VERSION, AfterValidator, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

# A type, a constraint that Pydantic cannot put on the type itself, and what the JSON Schema must then hold.
_PROBES: tuple[tuple[Any, dict[str, Any], str], ...] = (
    (int | float, {"ge": 5}, '"minimum": 5'),
    (int | float, {"gt": 5}, '"exclusiveMinimum": 5'),
    (int | float, {"le": 5}, '"maximum": 5'),
    (int | float, {"lt": 5}, '"exclusiveMaximum": 5'),
    (int | float, {"multiple_of": 5}, '"multipleOf": 5'),
    (str | list[int], {"min_length": 5}, '"minItems": 5'),
    (str | list[int], {"max_length": 5}, '"maxItems": 5'),
    (Decimal | str, {"max_digits": 1}, '"exclusiveMaximum": 10'),
    (Decimal | str, {"decimal_places": 1}, '"multipleOf": 0.1'),
    (Annotated[str, AfterValidator(lambda text: text)], {"pattern": "^a$"}, '"pattern": "^a$"'),
)


@functools.cache
def check_pydantic(generator: type[GenerateJsonSchema]) -> None:
    for type_, constraint, expected in _PROBES:
        constrained: Any = Annotated[type_, Field(**constraint)]
        if expected not in json.dumps(TypeAdapter(constrained).json_schema(schema_generator=generator)):
            raise RuntimeError(
                f"Pydantic {VERSION} keeps the constraint {', '.join(constraint)} where maskwire cannot find it, so "
                "guides would not enforce it: upgrade maskwire, or pin an older Pydantic"
            )
