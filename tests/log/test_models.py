"""A model comes back from its class as it went in, or the writer is told."""

import dataclasses
import warnings
from collections import Counter, OrderedDict
from typing import Annotated

import pytest
from pydantic import AfterValidator, Base64Bytes, BaseModel, Json, SecretStr, create_model
from pydantic import BeforeValidator as Before

import eventstore
from eventstore import InvalidValueError


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


def holding(annotation, value):
    return create_model("Holder", field=(annotation, ...))(field=value)


@pytest.mark.parametrize(
    ("annotation", "value", "change"),
    [
        (Base64Bytes, b"YWJjZA==", r"would change Holder\['field'\] again"),
        (list[Annotated[int, AfterValidator(lambda n: n * 100)]], [1], r"\['field'\]\[0\] again"),
        (Json[list[int]], "[1]", "would refuse its own fields"),
        (Annotated[list[str], Before(lambda text: text.split())], "a b", "refuse its own fields"),
        (Cat | Dog, Dog(name="Rex"), "would be a Cat, and not a Dog"),
    ],
)
def test_a_model_that_its_class_would_change_is_stored_with_a_warning(
    store, annotation, value, change
):
    model = holding(annotation, value)
    with pytest.warns(UserWarning, match=change):
        event = store.append("s", "T", {"within": model})
    assert event.data["within"]["field"] == (dict(value) if type(value) is Dog else model.field)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Annotated[str, AfterValidator(lambda text: text.strip())], " a "),
        (Annotated[float, AfterValidator(abs)], float("nan")),
        (Cat | Dog, Cat(name="Tom")),
    ],
)
def test_one_that_it_takes_back_is_stored_without(store, annotation, value):
    model = holding(annotation, value)
    with warnings.catch_warnings(action="error"):
        stored = store.append("s", "T", model).data
    assert repr(eventstore.convert(stored, type(model))) == repr(model)


def test_a_counter_and_an_ordered_dict_come_back_as_their_fields_say(store):
    @dataclasses.dataclass
    class Tally:
        counts: Counter[str]
        cats: OrderedDict[str, Cat]

    tally = Tally(Counter("aab"), OrderedDict(b=Cat(name="B"), a=Cat(name="A")))
    assert repr(eventstore.convert(store.append("s", "T", tally).data, Tally)) == repr(tally)


def test_a_secret_and_an_unset_field_are_refused_for_what_they_are(store):
    with pytest.raises(InvalidValueError, match=r"show a secret.*get_secret_value"):
        store.append("s", "T", holding(SecretStr, "hunter2"))
    with pytest.raises(InvalidValueError, match=r"field unset.*'name'"):
        store.append("s", "T", Cat.model_construct())
