"""Simple conditions are understood in several languages' spellings, and nothing else is."""

import pytest

from complexmcp.processes.expressions import find_root, parse_expression, resolve

VALUES = {"total": 120, "ok": False, "note": "a && b = true", "order": {"lines": [{"sku": "X"}]}}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("total > 100", True),
        ("${total <= 100}", False),
        ("#{total >= 120 && !ok}", True),
        ("${ok || total != 120}", False),
        ("${total gt 100 and total le 120}", True),
        ("${total eq 5 or total lt 5}", False),
        ("=total = 120", True),
        ("= not(ok)", True),
        ("total <> 5 AND NOT ok", True),
        ("ok OR note == \u201ca && b = true\u201d", True),
        ("order.lines[0].sku != \u2018X\u2019", False),
        ("ok === false", True),
        ("ok == null", False),
        ("-5 <\n total", True),
        ("note == 'a && b = true'", True),
        ('order.lines[0].sku = "X"', True),
    ],
)
def test_a_simple_condition_is_evaluated(text, holds):
    assert parse_expression(text).evaluate(VALUES) is holds


@pytest.mark.parametrize(
    "text",
    [
        "",
        "true",
        "1 < 2",
        "the order is large",
        "len(order) > 1",
        "order.pop()",
        "total ** total > 1",
        "[x for x in order]",
        "(total := 1)",
        "f'{total}' == note",
        "total > 1e999",
        "total\0",
        "(" * 240 + "total" + ")" * 240,
        "total > 1 and " * 40 + "ok",
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_anything_else_is_not_a_simple_condition(text):
    assert parse_expression(text) is None


@pytest.mark.parametrize(
    "text", ["missing", "note.__class__", "order.keys", "order.lines[1]", "note[0]", "note > 1"]
)
def test_only_the_keys_and_items_of_data_can_be_read(text):
    with pytest.raises(LookupError):
        parse_expression(text).evaluate(VALUES)


@pytest.mark.parametrize(
    "text", ["x > 100", "x <= 0", "0.5 < x", "x == -3", "x != 'gold'", "x == 'other'", "x", "!x"]
)
def test_the_samples_make_a_condition_both_true_and_false(text):
    expression = parse_expression(text)
    outcomes = {bool(expression.evaluate({"x": each})) for each in expression.samples["x"]}
    assert outcomes == {True, False}


def test_a_whole_path_can_be_given_a_value():
    assert parse_expression("order.total > 5").evaluate({"order.total": 6})
    assert find_root("order.lines[0]") == find_root("order[0].sku") == "order"


def test_paths_are_resolved_at_any_depth_of_an_argument():
    argument = {"skus": ["=order.lines[0].sku", "total"], "count": 2}
    assert resolve(argument, VALUES) == {"skus": ["X", "total"], "count": 2}
    with pytest.raises(LookupError, match="not the name of a value"):
        resolve("=total + 1", VALUES)
