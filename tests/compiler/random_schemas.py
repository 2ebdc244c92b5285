"""Schemas that nest the Boolean keywords, and values, over so few keys and scalars that they often meet."""

KEYS = ["a", "b", "c", "ab"]
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 6, 0.5, 2.5, "", "a", "b", "ab", "abc", "ba"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]*$", "c", "^.$"]


def random_value(rng, depth=2):
    roll = rng.random()
    if depth == 0 or roll < 0.35:
        return rng.choice(SCALARS)
    if roll < 0.6:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample([*KEYS, "z"], rng.randrange(4))}


def random_schema(rng, with_unique_items):
    focus = rng.choice(["object", "object", "array", "scalar", None])
    root = ExactGenerator(rng, focus, with_unique_items).schema(3, may_recurse=False)
    return {"type": focus, "allOf": [root]} if focus in TYPES else {"allOf": [root]}


class ExactGenerator:
    def __init__(self, rng, focus, with_unique_items):
        self.rng, self.focus, self.with_unique_items = rng, focus, with_unique_items

    def schema(self, depth, may_recurse):
        rng = self.rng
        if rng.random() < 0.06:
            return rng.random() < 0.6
        if may_recurse and rng.random() < 0.08:
            return {"$ref": "#"}
        schema = {}
        for _ in range(rng.randint(1, 3 if depth else 2)):
            kinds = ["scalar", "array", "object"] if may_recurse or not self.focus else [self.focus]
            kind = "scalar" if not depth else "logic" if rng.random() < 0.4 else rng.choice(kinds)
            schema.update(rng.choice(getattr(self, kind)(depth - 1, may_recurse))())
        return schema

    def scalar(self, depth, may_recurse):
        rng = self.rng
        return [
            lambda: {"type": rng.choice(TYPES)},
            lambda: {"type": rng.sample(TYPES, 3)},
            lambda: {"const": random_value(rng, 1)},
            lambda: {"enum": [random_value(rng, 1) for _ in range(4)]},
            lambda: {rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): rng.randrange(3)},
            lambda: {"multipleOf": rng.choice([2, 3, 0.5])},
            lambda: {rng.choice(["minLength", "maxLength"]): rng.randrange(3)},
            lambda: {"pattern": rng.choice(PATTERNS)},
            lambda: {"required": rng.sample(KEYS, 1)},
        ]

    def array(self, depth, may_recurse):
        rng = self.rng

        def item():
            return self.schema(depth, may_recurse=True)

        return [
            lambda: {"items": item()},
            lambda: {"prefixItems": [item() for _ in range(rng.randint(1, 2))]},
            lambda: {rng.choice(["minItems", "maxItems"]): rng.randrange(4)},
            lambda: {"contains": item()},
            lambda: {"contains": item(), rng.choice(["minContains", "maxContains"]): rng.randrange(3)},
            lambda: {"unevaluatedItems": item()},
            lambda: {"uniqueItems": self.with_unique_items},
        ]

    def object(self, depth, may_recurse):
        rng = self.rng

        def value():
            return self.schema(depth, may_recurse=True)

        return [
            lambda: {"properties": {key: value() for key in rng.sample(KEYS, 2)}},
            lambda: {"properties": {rng.choice(KEYS): value()}, "additionalProperties": False},
            lambda: {"required": rng.sample(KEYS, rng.randint(1, 2))},
            lambda: {"additionalProperties": value()},
            lambda: {"patternProperties": {pattern: value() for pattern in rng.sample(PATTERNS, rng.randint(1, 2))}},
            lambda: {
                "propertyNames": rng.choice([{"pattern": rng.choice(PATTERNS)}, {"maxLength": 1}, {"enum": KEYS}])
            },
            lambda: {rng.choice(["minProperties", "maxProperties"]): rng.randrange(4)},
            lambda: {"dependentRequired": {rng.choice(KEYS): rng.sample(KEYS, 2)}},
            lambda: {"dependentSchemas": {rng.choice(KEYS): self.schema(depth, may_recurse)}},
            lambda: {"unevaluatedProperties": value()},
        ]

    def logic(self, depth, may_recurse):
        rng = self.rng

        def part():
            return self.schema(depth, may_recurse)

        return [
            lambda: {"not": part()},
            lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): [part() for _ in range(rng.randint(2, 3))]},
            lambda: {"oneOf": [self.schema(min(depth, 1), may_recurse) for _ in range(rng.choice([2, 5]))]},
            lambda: {"if": part(), **{keyword: part() for keyword in rng.sample(["then", "else"], rng.randint(1, 2))}},
        ]
