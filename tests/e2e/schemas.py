"""JSON schemas of the kinds that clients send, and some that must be refused."""

import datetime
import decimal
import enum
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, TypeAdapter

Word = Annotated[str, Field(max_length=8)]
Small = Annotated[int, Field(ge=0, le=99)]


class Colour(str, enum.Enum):
    RED = "red"
    GREEN = "grün"


class Address(BaseModel):
    """Where someone lives."""

    city: Word = Field(description="The city", examples=["Oslo"])
    zip: str = Field(pattern=r"^\d{5}$")


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Annotated[str, Field(min_length=1, max_length=10)]
    age: Small
    home: Address | None = None


class Team(BaseModel):
    lead: Person = Field(description="Who leads")
    colours: Annotated[list[Colour], Field(min_length=1, max_length=2)]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Small


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: Small


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Leaf(BaseModel):
    op: Literal["leaf"] = "leaf"


class Negation(BaseModel):
    op: Literal["not"] = "not"
    of: Annotated["Leaf | Negation", Field(discriminator="op")]


class Node(BaseModel):
    value: bool
    children: Annotated[list["Node"], Field(max_length=1)] = []


class Event(BaseModel):
    day: datetime.date
    price: Annotated[float, Field(gt=0, lt=10)]
    place: tuple[Small, bool]


class Titles(BaseModel):
    """Its fields have the names of keywords."""

    title: bool
    pattern: Small
    type: Literal[1, "one", None]
    required: bool = Field(alias="not")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: bool


ANNOTATIONS: list[Any] = [
    *(Address, Person, Team, Owner, Negation, Node, Event, Titles, Open, Colour),
    *(datetime.datetime, datetime.time, datetime.timedelta, uuid.UUID, decimal.Decimal, HttpUrl),
    Annotated[dict[Colour, Small], Field(max_length=2)],
    Annotated[dict[Annotated[str, Field(pattern="^[a-c]{2}$")], bool], Field(min_length=1, max_length=2)],
    Annotated[dict[Word, Address], Field(max_length=1)],
    Annotated[str, Field(pattern="^[a-z]+-$", min_length=4, max_length=6)],
    Annotated[int, Field(multiple_of=7, gt=-50, lt=50)],
    Annotated[list[Cat | Address], Field(max_length=1)],
    Small | Word | None,
]

BOOL, NULL = {"type": "boolean"}, {"type": "null"}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def record(**properties: object) -> dict[str, Any]:
    """As OpenAI's strict mode wants it."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


SCHEMAS: list[Any] = [
    *(TypeAdapter(annotation).json_schema() for annotation in ANNOTATIONS),
    *({}, True, BOOL, NULL, {"type": "integer"}, {"type": "number"}, {"type": "string"}, {"type": "object"}),
    {"type": "array", "maxItems": 2},
    {"type": "object", "properties": {}},
    {"type": ["string", "null"], "minLength": 3, "maxLength": 5},
    {"type": "string", "minLength": 12, "maxLength": 12},
    {"type": "integer", "minimum": 2.5, "exclusiveMaximum": 5},
    {"type": "integer", "minimum": -1e30, "maximum": -3},
    {"type": "integer", "multipleOf": 3},
    {"type": "number", "exclusiveMinimum": -0.25, "maximum": 0.001},
    {"type": "number", "minimum": 99.5},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1e-8},
    {"type": "number", "multipleOf": 5, "minimum": 1, "maximum": 20},
    {"const": {"a/b": [1.5, 'say "hi"\n', None]}},
    {"type": "string", "enum": ["a", "日本語", "toolong", 3, None], "maxLength": 3},
    {"enum": [1, 2, 30, True], "maximum": 2},
    *({"type": "string", "format": name} for name in ("email", "ipv4", "ipv6")),
    {"type": "string", "format": "password", "maxLength": 4, "x-secret": True, "nullable": True},
    {"type": "string", "pattern": r"^(\+\d{1,2} )?[A-Fé]\w.$|^none$"},
    {"type": "string", "pattern": r"^[^a-z]{2}\S\.{,2}$"},
    {"pattern": "^id-", "maxLength": 6},
    {"type": "array", "prefixItems": [BOOL, DIGIT, NULL], "maxItems": 2},
    {"type": "array", "prefixItems": [BOOL], "items": DIGIT, "minItems": 3, "maxItems": 4},
    {"type": "array", "items": {"type": "array", "items": BOOL, "minItems": 1, "maxItems": 2}, "maxItems": 2},
    {"type": "array", "items": DIGIT, "uniqueItems": True, "maxItems": 1},
    {"type": "object", "required": ["a", "é"], "additionalProperties": DIGIT},
    {"properties": {"a": BOOL, "b": BOOL, "c": BOOL, "never": False}, "minProperties": 2, "maxProperties": 2},
    {"type": "object", "patternProperties": {"^x[0-9]$": BOOL}, "maxProperties": 2},
    {
        "allOf": [
            {"properties": {"a": DIGIT}, "required": ["a"]},
            {"properties": {"a": {"minimum": 7}, "b": NULL}},
        ]
    },
    {"$ref": "#/definitions/a~1b", "maximum": 1, "definitions": {"a/b": DIGIT}},
    {"properties": {"a": BOOL, "b": NULL}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"oneOf": [DIGIT, {"enum": ["x", "y"]}, record(a=BOOL), record(b=BOOL)]},
    {"anyOf": [{"not": {}}, BOOL]},
    {"type": "object", "properties": {"next": {"$ref": "#"}}, "unevaluatedProperties": False},
    record(unit={"type": ["string", "null"], "enum": ["C", "F", None]}, at=record(x=DIGIT, y=DIGIT))
    | {"$schema": "https://json-schema.org/draft/2020-12/schema", "$id": "weather", "title": "Weather"},
]

# Each with words of its error.
REFUSED: list[tuple[Any, str]] = [
    (False, "no value is valid"),
    ({"type": "integer", "minimum": 3, "maximum": 2}, "no value is valid"),
    ({"type": "text"}, 'type "text"'),
    ({"type": "string", "minLength": "3"}, "minLength must be"),
    ({"type": "object", "properties": []}, "properties must be"),
    (record(a=3), "#/properties/a"),
    (
        record(tags={"type": "array", "uniqueItems": True}),
        "'uniqueItems' cannot be enforced (at #/properties/tags)",
    ),
    ({"type": "array", "contains": NULL}, "'contains'"),
    ({"not": NULL}, "'not'"),
    ({"if": NULL, "then": BOOL}, "'if'"),
    ({"type": "object", "dependentRequired": {"a": ["b"]}}, "'dependentRequired'"),
    ({"oneOf": [DIGIT, {"type": "number"}]}, "oneOf"),
    ({"type": "number", "multipleOf": 0.01}, "multipleOf"),
    ({"type": "integer", "multipleOf": 5, "minimum": 0}, "multipleOf"),
    ({"type": "object", "minProperties": 2}, "minProperties"),
    ({"properties": {"a": BOOL}, "patternProperties": {"a": NULL}}, "patternProperties"),
    ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "two different pattern"),
    ({"type": "string", "pattern": "^(?=a)b$"}, "lookahead"),
    ({"type": "string", "pattern": r"^(a)\1$"}, r"\1"),
    ({"type": "string", "pattern": "a^b"}, "^ or $"),
    ({"type": "string", "pattern": '^"$'}, "quote"),
    ({"type": "string", "pattern": "^a+b+$", "maxLength": 5}, "maxLength"),
    ({"$ref": "other.json"}, "not a pointer into this schema"),
    ({"$ref": "#/$defs/a"}, "points to nothing"),
    ({"$ref": "#"}, "circle"),
    ({"description": "a" * 2**20}, "too large"),
]
