"""The keywords of JSON Schema that assert something, in any draft."""

QUOTE = "x-quote"
"""Our own: a string is word for word from a source. Its value has the fields of `Quote` in guide.proto."""

NUMBER_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format", QUOTE})
ARRAY_KEYWORDS = frozenset({"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"})
OBJECT_KEYWORDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "propertyNames", "required"}
    | {"minProperties", "maxProperties", "dependencies", "dependentRequired"}
)
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
COMBINERS = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas", "enum", "const"})
APPLICATORS = REFERENCES | UNEVALUATED | COMBINERS

ASSERTIONS = (
    NUMBER_KEYWORDS
    | STRING_KEYWORDS
    | ARRAY_KEYWORDS
    | OBJECT_KEYWORDS
    | APPLICATORS
    | {"type", "then", "else", "additionalItems", "minContains", "maxContains", "nullable"}
)

GUIDANCE = "x-guidance"
"""At the top level: llguidance's options for writing JSON."""

DOCUMENTS = "x-documents"
"""At the top level: other schemas that references may name, by URI."""
