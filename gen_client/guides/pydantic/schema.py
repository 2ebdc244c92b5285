"""A Pydantic type as a JSON Schema that admits only what the type's own validation accepts.

Pydantic's schema describes a type, but says less than its validator checks: a `Decimal` may be any string, the keys of
a `dict[int, str]` anything, and an `HttpUrl` any URI. This one says the rest, short of custom validators.
"""

import contextlib
import json
import math
import re
import zoneinfo
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaValidator, ValidationError

from gen_client.guides.pydantic import patterns
from gen_client.guides.pydantic.constraints import Core, is_built_in, with_constraints_restored
from gen_client.guides.pydantic.drift import check_pydantic
from gen_client.guides.pydantic.field_pattern import field_patterns
from gen_client.guides.quote import with_shared_quotes
from maskwire_proto.errors import GuideError

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_SCALARS = ("string", "number", "boolean", "null")
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_FORMAT_PATTERNS = {"email": patterns.EMAIL, "name-email": patterns.NAME_EMAIL, "fraction": patterns.FRACTION}
_DURATION_UNITS = {"P{}D": 86400, "PT{}H": 3600, "PT{}M": 60, "PT{}S": 1}
_LARGEST_KEY = 10**18 - 1
_SECOND = timedelta(seconds=1)


def adapter_of(type_: Any) -> TypeAdapter[Any]:
    return type_ if isinstance(type_, TypeAdapter) else TypeAdapter(type_)


def schema_of(type_: Any) -> dict[str, Any]:
    """A schema whose every instance `TypeAdapter(type_).validate_json` accepts. Raises GuideError."""
    check_pydantic(ExactGenerator)
    try:
        return with_shared_quotes(adapter_of(type_).json_schema(schema_generator=ExactGenerator))
    except PydanticUserError as error:
        raise GuideError(f"Pydantic has no JSON Schema for {type_!r}: {error.message}") from error


def _require(result: JsonSchemaValue, **keywords: Any) -> JsonSchemaValue:
    """Adds keywords to a schema, beside any of the same name."""
    for keyword, value in keywords.items():
        if result.setdefault(keyword, value) != value and {keyword: value} not in result.get("allOf", ()):
            result["allOf"] = [*result.get("allOf", ()), {keyword: value}]
    return result


def _text(pattern: str) -> JsonSchemaValue:
    return {"type": "string", "pattern": pattern}


def _number(schema: Core) -> JsonSchemaValue:
    """Numbers whose nearest float, and the shortest decimal for that float, meet the bounds."""
    result: JsonSchemaValue = {"type": "number"}
    for name, keyword in _BOUNDS.items():
        bound = schema.get(name)
        if bound is None or math.isinf(bound):
            continue
        nearest, lower = float(bound), name[0] == "g"
        if abs(nearest) < 2**53 and (isinstance(bound, float) or Fraction(repr(nearest)) == Fraction(bound)):
            _require(result, **{keyword: int(nearest) if nearest.is_integer() else nearest})
        else:
            inward = math.nextafter(nearest, math.inf if lower else -math.inf)
            _require(result, **{"minimum" if lower else "maximum": inward})
    return result


def _below(result: JsonSchemaValue, magnitude: float) -> JsonSchemaValue:
    return _require(result, exclusiveMinimum=-magnitude, exclusiveMaximum=magnitude)


def _integer_range(result: JsonSchemaValue) -> tuple[int, int]:
    low, high = -_LARGEST_KEY, _LARGEST_KEY
    for part in (result, *result.get("allOf", ())):
        low = max(low, math.ceil(part.get("minimum", low)), math.floor(part.get("exclusiveMinimum", low - 1)) + 1)
        high = min(high, math.floor(part.get("maximum", high)), math.ceil(part.get("exclusiveMaximum", high + 1)) - 1)
    return low, high


def _whole_seconds(schema: Core) -> list[tuple[datetime, bool]]:
    """A date's, time's or datetime's bounds as included moments, each with whether it is a lower one."""
    bounds = {name: schema[name] for name in _BOUNDS if schema.get(name) is not None}
    moments = []
    for name, bound in bounds.items():
        unit = timedelta(days=1) if schema["type"] == "date" else _SECOND
        if isinstance(bound, time):
            bound = datetime.combine(date(2000, 1, 2), bound)
        elif not isinstance(bound, datetime):
            bound = datetime.combine(TypeAdapter(date).validate_python(bound), time())
        if bound.tzinfo:
            bound = bound.astimezone(UTC)
        moment = bound.replace(microsecond=0, tzinfo=None)
        if name == "gt" or (name == "ge" and bound.microsecond):
            moment += unit
        elif name == "lt" and not bound.microsecond:
            moment -= unit
        moments.append((moment, name[0] == "g"))
    if direction := schema.get("now_op"):
        # Whole days, so that the schema is the same all day, and past the reach of time zones.
        today = datetime.combine(date.today(), time())
        days = timedelta(days=1 if schema["type"] == "date" else 2)
        moments.append((today + days, True) if direction == "future" else (today - timedelta(days=1), False))
    return moments


def _nest(result: JsonSchemaValue, path: list[str | int], value: JsonSchemaValue, required: bool) -> None:
    """Puts a field's schema at its alias path."""
    for key in path:
        if isinstance(key, str):
            result["type"] = "object"
            if required and key not in result.setdefault("required", []):
                result["required"].append(key)
            result = result.setdefault("properties", {}).setdefault(key, {})
        elif key < 0:
            raise GuideError(f"the alias path {path} counts from a list's end; count from its start")
        else:
            items = result.setdefault("prefixItems", [])
            items += [{} for _ in range(key + 1 - len(items))]
            result.update(type="array", minItems=len(items), maxItems=len(items))
            result = items[key]
    result.update(value)


class ExactGenerator(GenerateJsonSchema):
    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}
    _one_spelling = False
    _int_enums: frozenset[str] = frozenset()

    @contextlib.contextmanager
    def _counting(self, schema: Core) -> Iterator[None]:
        """For a set's items or a dict's keys. Pydantic counts "1.0" and "1.00" as one towards `min_length`."""
        before, self._one_spelling = self._one_spelling, (schema.get("min_length") or 0) > 1
        try:
            yield
        finally:
            self._one_spelling = before

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        # These formats are set after the type's own method has run.
        target = self._resolved(result)
        name = target.get("format")
        if name in _FORMAT_PATTERNS:
            _require(target, pattern=_FORMAT_PATTERNS[name])
        elif name == "zoneinfo":
            target["enum"] = sorted(zoneinfo.available_timezones())
        elif name in ("base64", "base64url") and schema.get("schema", {}).get("type") == "str":
            _require(target, pattern=patterns.base64_of_ascii("+/" if name == "base64" else "-_"))
        return result

    def _resolved(self, result: JsonSchemaValue) -> JsonSchemaValue:
        """What a reference points to, if that is finished."""
        name = self.json_to_defs_refs.get(result.get("$ref"))  # type: ignore[arg-type]
        return result if name is None else self.definitions.get(name, result)

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        restored = with_constraints_restored(schema)
        return super().function_after_schema(schema) if restored is None else self.generate_inner(restored)

    def chain_schema(self, schema: Any) -> JsonSchemaValue:
        # A `pattern` that follows a validator or a union becomes a later step.
        result = super().chain_schema(schema)
        later = [step["schema"] for step in schema["steps"][1:] if is_built_in(step)]
        checks = [self.generate_inner(step) for step in later if step["type"] == "str"]
        return {"allOf": [result, *checks]} if checks and "string" in self._kinds(result) else result

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return self._readable(super().literal_schema(schema), schema, schema["expected"])

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("sub_type") == "int":
            self._int_enums |= {schema.get("ref")}
        return self._readable(super().enum_schema(schema), schema, [member.value for member in schema["members"]])

    def _readable(self, result: JsonSchemaValue, schema: Any, values: list[Any]) -> JsonSchemaValue:
        """Leaves out the values, such as tuples and bytes, that Pydantic does not read back from JSON."""
        if all(type(value) in (str, int, float, bool, type(None)) for value in values):
            return result
        validator, readable = SchemaValidator(schema), []
        for value in result["enum"] if "enum" in result else [result["const"]]:
            with contextlib.suppress(ValidationError):
                validator.validate_json(json.dumps(value))
                readable.append(value)
        if not readable:
            raise GuideError(f"Pydantic reads no JSON value as one of {values!r}; use strings or integers")
        return {**result, "enum": readable}

    def is_subclass_schema(self, schema: Any) -> JsonSchemaValue:
        raise GuideError("a class, as in `type[int]`, cannot be written in JSON")

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        # Before 2.14, Pydantic leaves the lengths of a model's config out of its JSON Schema.
        lengths = {"min_length": self._config.str_min_length or None, "max_length": self._config.str_max_length}
        result = super().str_schema({name: n for name, n in lengths.items() if n is not None} | schema)
        if pattern := result.pop("pattern", None):
            given = schema["pattern"]
            flags = "".join(letter for flag, letter in _FLAGS.items() if flag & getattr(given, "flags", 0))
            is_python = isinstance(given, re.Pattern) or self._config.regex_engine == "python-re"
            for part in field_patterns(f"(?{flags}){pattern}" if flags else pattern, is_python):
                _require(result, pattern=part)
        if schema.get("strip_whitespace", self._config.str_strip_whitespace) and (pattern or result.get("minLength")):
            _require(result, pattern=patterns.UNPADDED)
        return _require(result, pattern=patterns.ASCII) if schema.get("ascii_only") else result

    def bytes_schema(self, schema: Any) -> JsonSchemaValue:
        result, encoding = super().bytes_schema(schema), self._config.val_json_bytes
        if encoding == "utf8":
            return _require(result, pattern=patterns.ASCII) if "maxLength" in result else result
        bits = 4 if encoding == "hex" else 6
        if "minLength" in result:
            result["minLength"] = result["minLength"] * 2 if bits == 4 else (result["minLength"] + 2) // 3 * 4 + 1
        if "maxLength" in result:
            result["maxLength"] = result["maxLength"] * 8 // bits
        return result | ({"format": "binary", "pattern": patterns.HEX} if bits == 4 else {"format": "base64url"})

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        result = _number(schema)
        if step := schema.get("multiple_of"):
            # Pydantic allows an error of 1e-9, which rounding passes in large numbers unless the step is exact.
            _below(result, 2**52 * min(step, 1) if Fraction(repr(step)) == Fraction(step) else 2**22)
            result["multipleOf"] = step
        return result

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        digits, places, step = schema.get("max_digits"), schema.get("decimal_places"), schema.get("multiple_of")
        layouts: list[tuple[int | None, int | None]] = [(None, places)]
        if digits is not None:
            after_point = range(digits + 1) if places is None else [min(places, digits)]
            layouts = [(digits - after, after) for after in after_point]

        numbers = []
        for whole, after in layouts:
            number = _number(schema)
            if after is not None:
                number["multipleOf"] = float(f"1e-{after}")
            if whole is not None:
                _below(number, 10**whole)
            if whole == 0:
                number["not"] = {"const": 0}
            if step:
                _require(_below(number, float(step) * 1e15), multipleOf=float(step))
            numbers.append(number)

        # A pattern can say that a string is positive, but other bounds leave only numbers.
        bounds = {name: schema[name] for name in _BOUNDS if schema.get(name) is not None}
        if step or self._one_spelling or bounds not in ({}, {"ge": 0}, {"gt": 0}):
            return self.get_union_of_schemas(numbers)
        start = "-?" if not bounds else "(?=.*[1-9])" if "gt" in bounds else ""
        spellings = "|".join(patterns.decimal_digits(*layout) for layout in layouts)
        return {"anyOf": [*numbers, _text(f"^{start}({spellings})$")]}

    def fraction_schema(self, schema: Any) -> JsonSchemaValue:
        number = _number(schema)
        return number if len(number) > 1 else {"anyOf": [number, _text(patterns.FRACTION)]}

    def complex_schema(self, schema: Any) -> JsonSchemaValue:
        return _text(patterns.COMPLEX)

    def date_schema(self, schema: Any) -> JsonSchemaValue:
        result = {"type": "string", "format": "date"}
        for moment, later in _whole_seconds(schema):
            _require(result, pattern=patterns.from_or_until(moment.date().isoformat(), later))
        return result

    def time_schema(self, schema: Any) -> JsonSchemaValue:
        return self._clock(schema, "time", patterns.CLOCK)

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        return self._clock(schema, "date-time", f"{patterns.DATE}T{patterns.CLOCK}")

    def _clock(self, schema: Core, name: str, layout: str) -> JsonSchemaValue:
        naive, moments = schema.get("tz_constraint") == "naive", _whole_seconds(schema)
        result = _text(f"^{layout}$") if naive else {"type": "string", "format": name}
        if moments or self._one_spelling:  # In one zone and in whole seconds, later is the same as sorting after.
            _require(result, pattern=r"^([\d-]+T)?[\d:]+Z?$")
        for moment, later in moments:
            text = moment.time().isoformat() if name == "time" else moment.isoformat()
            _require(result, pattern=patterns.from_or_until(text, later))
        return result

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        bounds = {keyword: schema[name] for name, keyword in _BOUNDS.items() if schema.get(name) is not None}
        if not bounds and not self._one_spelling:
            return {"type": "string", "format": "duration"}
        options = []
        for layout, seconds in [("PT{}S", 1)] if self._one_spelling else _DURATION_UNITS.items():
            low, high = _integer_range({keyword: bound / (seconds * _SECOND) for keyword, bound in bounds.items()})
            options.append(layout.format(patterns.integers(max(low, 0), min(high, 999_999))))
            options.append("-" + layout.format(patterns.integers(max(-high, 1), min(-low, 999_999))))
        return _text(f"^({'|'.join(options)})$")

    def uuid_schema(self, schema: Any) -> JsonSchemaValue:
        result = {"type": "string", "format": f"uuid{schema.get('version') or ''}"}
        return _require(result, pattern="^[^A-F]*$") if self._one_spelling else result

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        pattern = patterns.url(schema.get("allowed_schemes"), bool(schema.get("host_required")))
        return _require(super().url_schema(schema), pattern=pattern)

    def multi_host_url_schema(self, schema: Any) -> JsonSchemaValue:
        return self.url_schema({**schema, "host_required": True})

    def json_schema(self, schema: Any) -> JsonSchemaValue:
        raise GuideError("pydantic.Json, JSON inside a string, cannot be enforced; use the inner type itself")

    def custom_error_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("custom_error_type") == "is_hashable":
            return {"type": list(_SCALARS)}
        return super().custom_error_schema(schema)

    def union_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("custom_error_type") == "byte_size":
            return {"anyOf": [{"type": "integer", "minimum": 0}, _text(patterns.BYTE_SIZE)]}
        return super().union_schema(schema)

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        result, tag = super().tagged_union_schema(schema), schema["discriminator"]
        result["anyOf"] = result.pop("oneOf")
        if not callable(tag):  # The tag must be there even if it has a default. A list holds its name, then its alias.
            name = tag if isinstance(tag, str) else tag[-1][0]
            result["required"] = [result.get("discriminator", {}).get("propertyName", name)]
        return result

    def set_schema(self, schema: Any) -> JsonSchemaValue:
        item = schema.get("items_schema", {})
        if item.get("type") in ("list", "set", "dict") or item.get("cls", object).__hash__ is None:
            raise GuideError("the items of a set must be hashable: use tuples or frozen models, or a list")
        with self._counting(schema):
            result = super().set_schema(schema)
        items = result["items"] = result["items"] or {"type": list(_SCALARS)}
        if result.get("minItems", 0) > 1:
            if self._kinds(items) & {"array", "object", "unfinished"}:  # Unequal JSON may give equal tuples or models.
                raise GuideError("a set of tuples or models cannot have a min_length above 1: use a list")
            if "boolean" in self._kinds(items):  # In Python, True is 1.
                result["items"] = {"allOf": [items, {"not": {"enum": [0, 1]}}]}
        return result

    def _kinds(self, result: JsonSchemaValue) -> set[str]:
        """Types that the schema or its options name. A model that holds itself is still "unfinished"."""
        target = self._resolved(result)
        named = target.get("type", "unfinished" if "$ref" in target else [])
        kinds = {named} if isinstance(named, str) else set(named)
        if any(isinstance(value, bool) for value in target.get("enum", ())):
            kinds.add("boolean")
        return kinds.union(*map(self._kinds, target.get("anyOf", ())))

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else {}
        result = {"type": "object", "additionalProperties": values or True}
        with self._counting(schema):
            keys = self._as_keys(self.generate_inner(schema["keys_schema"])) if "keys_schema" in schema else {}
        if keys == {"enum": []}:
            raise GuideError("Pydantic reads no JSON key as this dict's key type; use strings or an IntEnum")
        if keys not in ({}, {"type": "string"}):
            result["propertyNames"] = keys
        self.update_with_validations(result, schema, self.ValidationsMapping.object)
        return result

    frozenset_schema = set_schema
    frozendict_schema = ordered_dict_schema = counter_schema = dict_schema

    def _as_keys(self, result: JsonSchemaValue) -> JsonSchemaValue:
        """The strings that Pydantic reads as instances of this schema when they are keys."""
        target = self._resolved(result)
        kind = target.get("type")
        if "anyOf" in target:
            return {"anyOf": [self._as_keys(option) for option in target["anyOf"]]}
        if "enum" in target or "const" in target:
            # Pydantic reads the key "1" as a member of an IntEnum, but not as Literal[1].
            values = target["enum"] if "enum" in target else [target["const"]]
            name = self.json_to_defs_refs.get(result.get("$ref"))  # type: ignore[arg-type]
            is_enum = name is not None and self.defs_to_core_refs[name][0] in self._int_enums
            return {"enum": [str(value) for value in values if type(value) is str or (is_enum and type(value) is int)]}
        if kind == "boolean":
            return {"enum": ["true", "false"]}
        if kind not in ("integer", "number"):
            return result if kind in ("string", None) else {"enum": []}
        low, high = _integer_range(target)
        fraction = r"\d{1,17}"
        if kind == "number" and self._one_spelling:  # Up to 15 digits stay distinct as floats.
            low, high, fraction = max(low, -(10**9) + 1), min(high, 10**9 - 1), r"\d{0,5}[1-9]"
        parts = [part for part in (target, *target.get("allOf", ())) if "multipleOf" in part]
        step = math.lcm(*(Decimal(repr(part["multipleOf"])).as_integer_ratio()[0] for part in parts))
        if step > 1:
            first = -(-max(low, min(0, high - 1000 * step) if high < _LARGEST_KEY else 0) // step) * step
            return {"enum": [str(key) for key in range(first, high + 1, step)[:1001]]}
        pattern = patterns.integers(low, high)
        if kind == "number" and not parts:
            between = f"{patterns.integers(max(low, 0), high - 1)}|-{patterns.integers(max(-high, 0), -low - 1)}"
            pattern = rf"({pattern}|({between})\.{fraction})"
        return _text(f"^{pattern}$")

    def _with_alias_paths(self, result: JsonSchemaValue, fields: Mapping[str, Core]) -> JsonSchemaValue:
        """Pydantic lists a field under its own name if its only aliases are nested paths."""
        flat, required = result.get("properties", {}), result.get("required", [])
        paths: dict[str, list[str | int]] = {}
        for name, field in fields.items():
            alias = field.get("validation_alias")
            if isinstance(alias, list) and name in flat and self._config.validate_by_alias is not False:
                choices = alias if isinstance(alias[0], list) else [alias]
                if [name] not in choices:
                    paths[name] = choices[0]
        if not fields:
            result.setdefault("additionalProperties", False)  # Or its empty `properties` would be a free map.
        if paths:
            result.update(properties={}, required=[])
            for name, value in flat.items():
                _nest(result, paths.get(name, [name]), value, name in required)
        return result

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return self._with_alias_paths(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return self._with_alias_paths(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = {field["name"]: field for field in schema["fields"]}
        return self._with_alias_paths(super().dataclass_args_schema(schema), fields)
