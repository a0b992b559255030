"""Types and functions become faithful schemas, and a model's data becomes real values."""

from __future__ import annotations

import datetime
import enum
import functools
import gc
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, Optional, TypedDict, Unpack
from unittest.mock import Mock

import pydantic
import pytest

from onetwo_py import ot
from onetwo_py.builtins.schemas import Invalid, shape_of, signature_of

if TYPE_CHECKING:
    from decimal import Decimal


class Unit(enum.Enum):
    C = "celsius"
    F = "fahrenheit"


class Place(pydantic.BaseModel):
    city: Annotated[str, "In English"]


class Filters(TypedDict):
    year: Annotated[int, "Four digits"]
    tag: NotRequired[str]


@dataclass
class Tree:
    """A branch."""

    size: Annotated[int, "In metres"]
    branches: list[Tree]


@dataclass
class Priced:
    price: Decimal


def report(
    title: Annotated[str, "The heading"],
    place: Place,
    unit: Optional[Unit] = None,  # noqa: UP045
    days: int = pydantic.Field(3, ge=1, description="How far ahead"),
) -> Decimal:
    """Reports the weather.

    Use it once.
    """


def test_a_function_has_a_faithful_schema():
    spec = signature_of(report).spec
    assert (spec.name, spec.description) == ("report", "Reports the weather.\n\nUse it once.")
    assert spec.parameters["required"] == ["title", "place"]
    assert spec.parameters["properties"] == {
        "title": {"type": "string", "description": "The heading"},
        "place": {"$ref": "#/$defs/Place"},
        "unit": {"anyOf": [{"$ref": "#/$defs/Unit"}, {"type": "null"}], "default": None},
        "days": {"type": "integer", "minimum": 1, "default": 3, "description": "How far ahead"},
    }
    assert spec.parameters["$defs"]["Place"]["properties"]["city"]["description"] == "In English"


def test_a_function_gets_real_enums_and_models():
    given = {"title": "T", "place": {"city": "Oslo"}, "unit": "celsius"}
    real = {"title": "T", "place": Place(city="Oslo"), "unit": Unit.C, "days": 3}
    assert signature_of(report).bind(given) == signature_of(report).bind(real) == ((), real)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ('{"title": "a', "one whole JSON object"),
        ("null", "one whole JSON object"),
        ({"title": "T"}, "place: Field required"),
        ({"title": "T", "place": {"city": 3}}, r"place.city: .* string \(got 3\)"),
        ({"title": "T", "place": {"city": "a"}, "dyas": 2}, "dyas: Extra"),
    ],
)
def test_bad_arguments_say_why(arguments, reason):
    with pytest.raises(Invalid, match=reason):
        signature_of(report).bind(arguments)


def test_every_kind_of_parameter_is_bound():
    def spread(a: int, b: int = 2, /, c: int = 3, *rest: int, _d: int = 4, **more: Unit): ...

    def search(model_config: str, /, **filters: Unpack[Filters]): ...

    bind = signature_of(spread).bind
    assert bind({"a": 1, "rest": [9], "_d": 0, "e": "celsius"}) == (
        (1, 2, 3, 9),
        {"_d": 0, "e": Unit.C},
    )
    assert signature_of(search).bind({"model_config": "a", "year": 1}) == (("a",), {"year": 1})
    assert signature_of(search).spec.parameters["required"] == ["model_config", "year"]


def test_what_a_partial_has_bound_is_closed_to_the_model():
    def orders(user: str, limit: int, **rest):
        """Lists orders."""

    signature = signature_of(functools.partial(orders, user="ada"))
    assert (signature.spec.name, signature.spec.description) == ("orders", "Lists orders.")
    assert list(signature.spec.parameters["properties"]) == ["limit"]
    with pytest.raises(Invalid, match="user"):
        signature.bind({"limit": 1, "user": "bob"})


class Converter:
    """Converts."""

    def __call__(self, unit: Unit): ...

    def convert(self, unit: Unit):
        """Converts."""


@ot.make_executable
async def convert(unit: Unit):
    """Converts."""


@dataclass
class Convert:
    """Converts."""

    unit: Unit


@pytest.mark.parametrize("fn", [Converter(), Converter().convert, convert, Convert])
def test_any_callable_is_read(fn):
    assert signature_of(fn).spec.description == "Converts."
    assert signature_of(fn).bind({"unit": "celsius"}) == ((), {"unit": Unit.C})


def test_callables_with_no_hints_take_anything():
    assert signature_of(lambda x: x).bind({"x": [1]}) == ((), {"x": [1]})
    assert signature_of(Mock()).bind({"x": 1}) == ((), {"x": 1})


def test_reading_a_tool_does_not_keep_it_alive():
    owner = Converter()
    signature_of(owner), signature_of(owner.convert)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_a_hint_that_cannot_be_used_is_an_error_at_once():
    def pay(amount: Decimal): ...

    def run(converter: Converter): ...

    with pytest.raises(TypeError, match=r"`pay`, for 'amount'.*Decimal"):
        signature_of(pay)
    with pytest.raises(TypeError, match=r"`run`.*Converter"):
        signature_of(run)
    with pytest.raises(TypeError, match=r"Priced.*Decimal"):
        shape_of(Priced)


@pytest.mark.parametrize(
    "given", ["int", {"type": "object"}, ["a"], Place(city="a"), Tree(1, []), 3]
)
def test_a_value_is_no_type(given):
    with pytest.raises(TypeError, match="dataclass"):
        shape_of(given)


def test_a_recursive_type_has_its_properties_at_the_top_in_the_users_order():
    schema = shape_of(Tree).schema
    assert (list(schema["properties"]), schema["description"]) == (
        ["size", "branches"],
        "A branch.",
    )
    assert schema["properties"]["size"] == {"type": "integer", "description": "In metres"}


def test_a_schema_does_not_depend_on_what_was_asked_before():
    assert shape_of(Literal["a", "b"]).schema["enum"] == ["a", "b"]
    assert shape_of(Literal["b", "a"]).schema["enum"] == ["b", "a"]


def test_a_strict_model_takes_what_json_can_say():
    class Event(pydantic.BaseModel, strict=True):
        day: datetime.date
        unit: Unit

    event = shape_of(Event).validate({"day": "2020-01-02", "unit": "celsius"})
    assert (event.day, event.unit) == (datetime.date(2020, 1, 2), Unit.C)


def test_a_long_list_of_faults_is_summed_up():
    with pytest.raises(Invalid, match="980 more") as caught:
        shape_of(list[int]).validate(["x" * 1000] * 1000)
    assert len(str(caught.value)) < 5000
