"""A result whose data is parsed on first use behaves like one that was given its data."""

import pickle
from copy import copy, deepcopy
from dataclasses import asdict, replace

import pytest

from complexmcp.core.agent import ToolResult, make_lazy_result

TEXT = '{"items":[1]}'


@pytest.mark.parametrize(
    "use",
    [
        lambda it: it,
        repr,
        asdict,
        replace,
        copy,
        deepcopy,
        lambda it: pickle.loads(pickle.dumps(it)),
    ],
)
def test_an_unread_result_compares_prints_and_copies_with_its_data(use):
    assert use(make_lazy_result(TEXT)) == use(ToolResult(False, TEXT, {"items": [1]}))


def test_a_change_to_the_data_is_kept():
    result = make_lazy_result(TEXT)
    result.data["items"].append(2)
    assert result.data == {"items": [1, 2]}


def test_a_change_to_the_text_leaves_the_data_as_it_was():
    result = make_lazy_result(TEXT)
    result.text = "shortened"
    assert result.data == {"items": [1]}


def test_an_unknown_attribute_is_named_in_the_error():
    with pytest.raises(AttributeError, match="'ToolResult' object has no attribute 'body'"):
        _ = make_lazy_result(TEXT).body


def test_a_subclass_that_sets_no_data_is_told_that_it_lacks_data():
    class Bare(ToolResult):
        def __init__(self):
            pass

    with pytest.raises(AttributeError, match="'Bare' object has no attribute 'data'"):
        _ = Bare().data
