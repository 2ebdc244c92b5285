import base64
import calendar
import datetime
import ipaddress
import re
import uuid
from random import Random

import pydantic
import pytest
from jsonschema import Draft202012Validator

from automata.sampling import sample_words
from mask_service.automata import string_format

CHECKER = Draft202012Validator.FORMAT_CHECKER
STANDARD = "date time date-time duration email idn-email hostname idn-hostname ipv4 ipv6 uri uri-reference iri"
STANDARD += " iri-reference uri-template json-pointer relative-json-pointer regex uuid"
PYDANTIC_TYPES = {
    "date": datetime.date,
    "time": datetime.time,
    "date-time": pydantic.AwareDatetime,
    "duration": datetime.timedelta,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": uuid.UUID,
    **{f"uuid{version}": getattr(pydantic, f"UUID{version}") for version in (1, 3, 4, 5, 6, 7, 8)},
    "ipvanyaddress": pydantic.IPvAnyAddress,
    "ipv4interface": ipaddress.IPv4Interface,
    "ipv6interface": ipaddress.IPv6Interface,
    "ipvanyinterface": pydantic.IPvAnyInterface,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
    "ipvanynetwork": pydantic.IPvAnyNetwork,
    "base64": pydantic.Base64Bytes,
    "base64url": pydantic.Base64UrlBytes,
}


def samples(name, count=400):
    words = sample_words(string_format(name).inner, Random(0), count)
    assert len(words) > count // 10
    return words


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STANDARD.split())
def test_jsonschema_accepts_the_inner_words(name):
    assert name in CHECKER.checkers
    words = samples(name, 60 if name.startswith("iri") else 400)
    if name == "uri-template":  # The checker lacks two parts of RFC 6570: names that start with %, and long prefixes.
        words = [re.sub(r"(?<=:\d{3})\d", "", word.replace("%", "_%")) for word in words]
    assert [word for word in words if not CHECKER.conforms(word, name)] == []


@pytest.mark.parametrize("name", PYDANTIC_TYPES)
def test_pydantic_accepts_the_inner_words(name):
    adapter = pydantic.TypeAdapter(PYDANTIC_TYPES[name])
    for word in samples(name):
        assert adapter.validate_json(f'"{word}"') is not None


@pytest.mark.parametrize("name", sorted({*STANDARD.split(), *PYDANTIC_TYPES}))
def test_inner_lies_within_outer_and_both_are_small(name):
    inner, outer = string_format(name)
    assert inner.automaton.subtract(outer.automaton, 10_000).is_empty
    assert max(inner.automaton.state_count, outer.automaton.state_count) < 400


@pytest.mark.parametrize("name", ["date", "time", "date-time", "ipv4", "ipv6", "uri", "uri-reference", "json-pointer"])
def test_outer_holds_every_mutation_that_jsonschema_accepts(name):
    random, outer = Random(1), string_format(name).outer
    for word in samples(name):
        at = random.randint(0, len(word))
        mutant = word[:at] + random.choice(["", *"0169:.-/%a"]) + word[at + random.randint(0, 1) :]
        assert outer.accepts(mutant) or not CHECKER.conforms(mutant, name), mutant


def test_dates_are_calendar_dates():
    dates = string_format("date").inner
    assert [year for year in range(10_000) if dates.accepts(f"{year:04}-02-29")] == list(
        filter(calendar.isleap, range(1, 10_000))
    )
    assert sum(dates.accepts(f"2031-{month:02}-{day:02}") for month in range(100) for day in range(100)) == 365


@pytest.mark.parametrize(
    ("name", "inside", "between", "outside"),
    [
        ("date-time", "1985-04-12t23:20:50.52z", "1998-12-31T23:59:60Z", "1998-12-31T22:59:60Z"),
        ("duration", "P4DT12H30M5S", "P1234567D", "P1Y2W"),
        ("email", "o'neil+x@example.com", '"a b"@[127.0.0.1]', "a..b@example.com"),
        ("hostname", "a" * 63 + ".com", "xn--bcher-kva.example", "a" * 64 + ".com"),
        ("idn-hostname", "실례.테스트", "مثال.إختبار", "-a"),
        ("uri", "ldap://[2001:db8::7]/c=GB?one", "x://[v1.a]", "/relative"),
        ("iri", "http://ƒøø.ßår/?∂=π#ü", "x://[v1.a]", "âππ"),
        ("relative-json-pointer", "2/a~1b", "0+1/a", "01/a"),
        ("ipv4network", "10.128.0.0/9", "10.0.0.0/255.0.0.0", "10.0.0/8"),
    ],
)
def test_what_lies_inside_between_and_outside(name, inside, between, outside):
    inner, outer = string_format(name)
    assert [inner.accepts(text) for text in (inside, between, outside)] == [True, False, False]
    assert [outer.accepts(text) for text in (inside, between, outside)] == [True, True, False]


def test_base64_takes_what_the_encoder_writes():
    random = Random(0)
    assert all(string_format("base64").inner.accepts(base64.b64encode(random.randbytes(n)).decode()) for n in range(50))


def test_other_names_are_annotations():
    assert [string_format(name) for name in ("path", "int32", "")] == [None] * 3
