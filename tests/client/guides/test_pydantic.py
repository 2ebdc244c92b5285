"""Whatever the masks let through, Pydantic accepts. And the masks accept what Pydantic writes for ordinary values."""

import collections
import dataclasses
import enum
import functools
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints
from pydantic_core import core_schema
from typing_extensions import TypedDict

from gen_client import GuideError, Json, MaskClient
from gen_client.guides.pydantic.drift import check_pydantic
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk
from support.fuzzing import cases

EOS = 256
CLIENT = MaskClient(byte_vocabulary())
NOON = datetime(2024, 2, 28, 12, 0, 30, 500)


def field(type_, **constraints):
    return Annotated[type_, Field(**constraints)]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: field(int, ge=1, le=9) = 9


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    lives: str = "one"


class Circle(BaseModel):
    kind: Literal["circle"] = Field("circle", alias="type")


class Square(BaseModel):
    kind: Literal["square"] = Field("square", alias="type")


class Tree(BaseModel):
    value: Decimal
    children: field(list["Tree"], max_length=2) = []
    by_number: dict[int, "Tree"] | None = None


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid")
    full_name: str = Field(alias="full name")
    age: int = Field(validation_alias=AliasChoices("years", "age"), serialization_alias="years")


class Nested(BaseModel):
    city: str = Field(validation_alias=AliasPath("address", "city"))
    second: date = Field(validation_alias=AliasPath("dates", 1))
    code: int = Field(0, validation_alias=AliasPath("address", "code"))


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)
    __pydantic_extra__: dict[str, date]
    count: int


class Stripped(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_max_length=4)
    name: field(str, min_length=2)


class Frozen(BaseModel, frozen=True):
    flag: bool


class Folder(BaseModel, frozen=True):
    inside: frozenset["Folder"]


class Point(NamedTuple):
    x: int
    label: Colour = Colour.RED


class Entry(TypedDict, total=False):
    when: datetime
    amount: field(Decimal, decimal_places=2)


@dataclasses.dataclass
class Parcel:
    weight: pydantic.PositiveFloat
    id: uuid.UUID | None = None


def bytes_model(encoding):
    config = ConfigDict(val_json_bytes=encoding, ser_json_bytes=encoding)
    return pydantic.create_model("Blob", __config__=config, data=field(bytes, min_length=2, max_length=7))


# Each type has an ordinary input, which the guide must take as Pydantic writes it.
class Mixed(enum.Enum):
    ONE = 1
    TWO = 2
    PAIR = (1, 2)


TYPES = {
    "bounded union": (field(int | float, gt=3), 3.5),
    "bounded optional union": (field(int | float | None, ge=0, le=1), 0.5),
    "union with a length": (field(int | str, max_length=2), "ab"),
    "pattern after a validator": (Annotated[str, AfterValidator(str.strip), Field(pattern="^[A-Z]{3}$")], "EUR"),
    "looser bound after a validator": (Annotated[int, Field(gt=5), AfterValidator(abs), Field(gt=3)], 6),
    "enum with a tuple": (Mixed, 1),
    "decimal": (Decimal, "1234.50"),
    "money": (field(Decimal, max_digits=5, decimal_places=2), "-123.45"),
    "decimal digits": (field(Decimal, max_digits=3), "0.125"),
    "decimal below one": (field(Decimal, max_digits=2, decimal_places=2), "0.25"),
    "positive decimal": (field(Decimal, gt=0), "0.01"),
    "bounded decimal": (field(Decimal, gt=Decimal("0.1"), le=Decimal("0.3")), None),
    "decimal step": (field(Decimal, multiple_of=Decimal("0.05")), None),
    "float": (field(float, gt=0, lt=1), 0.5),
    "finite float": (pydantic.FiniteFloat, 1e300),
    "float step": (field(float, multiple_of=0.1), 0.3),
    "integer": (field(int, gt=-5, multiple_of=3), 9),
    "strict integer": (pydantic.StrictInt, 10**30),
    "bound after a validator": (Annotated[int, AfterValidator(int), Field(ge=3, lt=7)], 3),
    "fraction": (Fraction, "-3/4"),
    "complex": (complex, "1+2j"),
    "byte size": (pydantic.ByteSize, 1024),
    "integer keys": (dict[int, str], {-12: "a", 0: "b"}),
    "bounded keys": (field(dict[field(int, gt=7, le=123), bool], min_length=3), {8: True, 9: True, 123: False}),
    "stepped keys": (dict[field(int, multiple_of=5), bool], {15: True}),
    "float keys": (dict[field(float, ge=-2, lt=3), bool], {1.5: True}),
    "counted float keys": (field(dict[field(float, ge=0, le=1), None], min_length=3), None),
    "boolean keys": (dict[bool, int], {True: 1}),
    "enum keys": (dict[Colour | Level, int], {"grün": 1, 20: 2}),
    "literal keys": (dict[Literal["a", "b"], int], {"b": 1}),
    "date keys": (dict[date, int], {"2024-02-29": 1}),
    "uuid keys": (dict[uuid.UUID, int], {uuid.UUID(int=7): 1}),
    "decimal keys": (dict[Decimal, int], {"1.5": 1}),
    "patterned keys": (dict[field(str, pattern="^a+$", max_length=3), int], {"aa": 1}),
    "set": (field(set[field(str, max_length=1)], min_length=3), ["a", "b", "c"]),
    "set of numbers": (field(frozenset[field(float, ge=0, le=2)], min_length=3), [0.5, 1.5, 0.25]),
    "set of enums": (field(set[Colour], min_length=2), ["red", "grün"]),
    "set of anything": (set[Any], [1, "a"]),
    "set of ones": (field(set[Literal[0, 1, 2] | bool], min_length=3), None),
    "set of decimals": (field(set[field(Decimal, max_digits=1)], min_length=4), None),
    "set of durations": (field(set[field(timedelta, ge=timedelta(0), le=timedelta(seconds=3))], min_length=3), None),
    "set of uuids": (field(set[uuid.UUID], min_length=2), [uuid.UUID(int=10), uuid.UUID(int=11)]),
    "set of times": (field(set[time], min_length=2), ["08:00:00Z", "09:00:00Z"]),
    "set of optional tuples": (set[tuple[int, int] | None], [None, (1, 2)]),
    "set of tuples": (set[tuple[int, int]], [(1, 2)]),
    "recursive set": (Folder, {"inside": [{"inside": []}]}),
    "set of models": (set[Frozen], [{"flag": True}]),
    "tuple": (tuple[int, Colour, Decimal], (1, "red", "2")),
    "empty tuple": (tuple[()], ()),
    "long tuple": (field(tuple[date, ...], min_length=1), ["2024-01-01"]),
    "named tuple": (Point, (1, "red")),
    "deque": (collections.deque[int], [1]),
    "counter": (collections.Counter[int], {1: 2}),
    "date": (date, "2024-02-29"),
    "bounded date": (field(date, gt=date(2024, 2, 27), lt=date(2024, 3, 2)), "2024-02-29"),
    "past date": (pydantic.PastDate, "1999-12-31"),
    "future date": (pydantic.FutureDate, "2999-01-01"),
    "time": (time, "23:59:59.5Z"),
    "bounded time": (field(time, gt=time(8, 59, 58), lt=time(9, 0, 2)), "09:00:00Z"),
    "datetime": (datetime, "2024-02-29T10:00:00+01:00"),
    "aware datetime": (pydantic.AwareDatetime, NOON.replace(tzinfo=UTC)),
    "naive datetime": (pydantic.NaiveDatetime, NOON),
    "bounded datetime": (field(datetime, ge=NOON, le=NOON + timedelta(seconds=3)), "2024-02-28T12:00:32Z"),
    "zoned bound": (field(datetime, lt=datetime(1, 1, 2, tzinfo=timezone(timedelta(hours=5)))), None),
    "future datetime": (pydantic.FutureDatetime, "2999-01-01T00:00:00Z"),
    "duration": (timedelta, timedelta(days=3, hours=4)),
    "bounded duration": (field(timedelta, gt=timedelta(minutes=-2), le=timedelta(days=2)), timedelta(hours=5)),
    "zone": (zoneinfo.ZoneInfo, "Europe/Lisbon"),
    "uuid": (uuid.UUID, uuid.UUID(int=2**100)),
    "uuid4": (pydantic.UUID4, uuid.UUID(int=2**100, version=4)),
    "url": (pydantic.AnyUrl, "mailto:ann@example.com"),
    "http url": (pydantic.HttpUrl, "https://example.com:8443/a%20b?q=1#top"),
    "file url": (pydantic.FileUrl, "file:///etc/hosts"),
    "database url": (pydantic.PostgresDsn, "postgres://ann:secret@db.example.com:5432/shop"),
    "redis url": (pydantic.RedisDsn, "redis://cache.example.com:6379/0"),
    "email": (pydantic.EmailStr, "ann.lee+tag@example.com"),
    "name and email": (pydantic.NameEmail, "Ann Lee <ann@example.com>"),
    "address": (pydantic.IPvAnyAddress, "2001:db8::1"),
    "network": (ipaddress.IPv4Network, "192.0.2.0/24"),
    "path": (pathlib.Path, "a/b.txt"),
    "regex": (re.Pattern, r"^\d+(a|b)?$"),
    "secret": (field(pydantic.SecretStr, min_length=3), "hunter2"),
    "bytes": (bytes_model("utf8"), {"data": b"abc"}),
    "hex bytes": (bytes_model("hex"), {"data": b"\xff\x00"}),
    "base64 bytes": (bytes_model("base64"), {"data": b"\xff\x00\xfe\x01"}),
    "base64 text": (pydantic.Base64Str, "aGVsbG8="),
    "pattern": (field(str, pattern=r"^\p{Lu}\w{1,3}[[:digit:]]$"), "Éab1"),
    "negated classes": (field(str, pattern=r"^\W[^\d]\S[^\s]\D$"), "-abcd"),
    "letters": (field(str, pattern=r"^\pL\P{L}[^\p{Ll}]$"), "é-A"),
    "dot": (field(str, pattern=r"^.{2}$"), "é😀"),
    "compiled pattern": (field(str, pattern=re.compile(r"^(?!\d)[a-f\d]{,3}\Z", re.IGNORECASE)), "A1"),
    "unanchored compiled pattern": (field(str, pattern=re.compile("b"), max_length=3), "ba"),
    "stripped": (Stripped, {"name": "a b"}),
    "lower case": (Annotated[str, StringConstraints(to_lower=True, pattern="^[A-C]+$")], None),
    "aliases": (Aliased, {"full name": "Ann", "age": 3}),
    "alias paths": (Nested, None),
    "typed extras": (Open, None),
    "discriminated union": (field(Cat | Dog, discriminator="kind"), {"kind": "puppy"}),
    "aliased discriminator": (field(Circle | Square, discriminator="kind"), {"type": "square"}),
    "recursive model": (Tree, {"value": 1, "children": [{"value": "2.5", "by_number": {3: {"value": 0}}}]}),
    "typed dict": (Entry, {"amount": "1.50"}),
    "dataclass": (Parcel, {"weight": 2.5}),
    "json value": (pydantic.JsonValue, {"a": [1, None]}),
}


def random_text(compiled, random):
    """Draws a kind of byte before the byte, or most walks would be long strings of rare characters."""
    kinds = [b"01", b"0123456789", b'"]}', b",", b" .-+:/@eE", b"[{", b"\\u", bytes(range(128)), bytes(range(256))]
    weights = [random.random() ** 3 for _ in kinds]

    def choose(allowed):
        if allowed == [EOS] or (EOS in allowed and random.random() < 0.15):
            return EOS
        groups = [[token for token in kind if token in allowed] for kind in kinds]
        group = random.choices(groups, [weight * bool(group) for group, weight in zip(groups, weights, strict=True)])[0]
        return random.choice(group)

    tokens = walk(matcher := compiled.matcher(), choose, 100)
    while not matcher.is_finished and tokens[-1] >= 128:
        tokens += walk(matcher, choose, 1)
    if not matcher.is_finished:  # From the end of a character, a budget brings it to a close.
        tokens += walk(compiled.matcher(bytes(tokens).decode(), max_tokens=120), choose)
    return bytes(tokens[:-1]).decode()


@pytest.mark.parametrize("name", TYPES)
def test_pydantic_accepts_each_walk(name):
    guide = Json(TYPES[name][0], whitespace="")
    compiled, texts = CLIENT.compile(guide), set()
    for random in cases(20):
        texts.add(text := random_text(compiled, random))
        try:
            guide.parse(text)
        except pydantic.ValidationError as error:
            pytest.fail(f"{text}: {error}")
    assert len(texts) > 1 or name == "empty tuple"


@pytest.mark.parametrize("name", [name for name in TYPES if TYPES[name][1] is not None])
def test_the_guide_accepts_what_pydantic_writes(name):
    type_, example = TYPES[name]
    adapter = pydantic.TypeAdapter(type_)
    text = adapter.dump_json(adapter.validate_python(example), by_alias=True).decode()
    assert CLIENT.compile(Json(type_)).matcher(text).is_complete


@pytest.mark.parametrize(
    ("type_", "reason"),
    [
        (pydantic.Json[int], "JSON inside a string"),
        (collections.abc.Callable, "no JSON Schema"),
        (type[int], "cannot be written"),
        (Literal[b"a"], "reads no JSON value"),
        (dict[Mixed, int], "reads no JSON key"),
        (set[list[int]], "hashable"),
        (frozenset[Cat], "hashable"),
        (field(str, pattern="[a-z&&[^b]]"), "list the characters"),
        (pydantic.create_model("Last", item=(int, Field(validation_alias=AliasPath("a", -1)))), "from its start"),
    ],
)
def test_what_cannot_be_enforced_is_refused(type_, reason):
    with pytest.raises(GuideError, match=reason):
        CLIENT.compile(Json(type_))


@pytest.mark.parametrize("change", ["closure", "module"])
def test_constraints_that_pydantic_has_moved_are_an_error(monkeypatch, change):
    make = core_schema.no_info_after_validator_function

    def changed(function, schema, **options):
        def check(value, **constraints):
            return function(value)

        check.__module__ = "pydantic.validators" if change == "closure" else "pydantic_checks"
        hidden = check if change == "closure" else functools.partial(check, **getattr(function, "keywords", {}))
        return make(hidden, schema, **options)

    monkeypatch.setattr(core_schema, "no_info_after_validator_function", changed)
    check_pydantic.cache_clear()
    with pytest.raises(RuntimeError, match="keeps the constraint ge where maskwire cannot find it"):
        CLIENT.compile(Json(field(int | float, ge=7)))


def test_a_future_date_is_judged_by_the_day_on_which_its_guide_is_made(monkeypatch):
    class Later(date):
        @classmethod
        def today(cls):
            return date(2999, 1, 1)

    before = Json(pydantic.FutureDate)
    for module in ("schema_text", "pydantic.schema"):
        monkeypatch.setattr(f"gen_client.guides.{module}.date", Later)
    assert "2999" in Json(pydantic.FutureDate).text and "2999" not in before.text
