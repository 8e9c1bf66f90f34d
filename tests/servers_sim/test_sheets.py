from functools import partial

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.sheets import workbooks
from servers_sim.staff import employees
from tests.sandbox import Sandbox


class Sheet:
    """A new workbook, and its tools."""

    def __init__(self, **values):
        office = Sandbox()
        self.owner_id = office.first(employees).employee_id
        made = office.call("sheets_create_workbook", title="Scratch", owner_id=self.owner_id)
        self.call, self.attempt, self.refusal = (
            partial(each, workbook_id=made["workbook_id"])
            for each in (office.call, office.attempt, office.refusal)
        )
        for address, value in values.items():
            self.call("sheets_write_cell", address=address, value=value)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("=SUM(A1:A9)", 0.3),
        ("= sum( $a$2:a1, A1 )", 0.4),
        ("=AVERAGE(A1:A9)", 0.15),
        ("=COUNT(A1:A9)", 2),
        ("=MIN(A1:A9)", 0.1),
        ("=MAX(A1:A9)", 0.2),
        ("=PRODUCT(A1:A9)", 0.02),
        ("=AVERAGE(A3:A9)", "#DIV/0!"),
        ("=PRODUCT(B1,B1)", "#NUM!"),
    ],
)
def test_a_formula_is_exact_and_skips_text_and_blanks(formula, value):
    sheet = Sheet(A1=0.1, A2=0.2, A3="7", B1=1e12)
    assert sheet.call("sheets_set_formula", address="C1", formula=formula)["value"] == value
    assert sheet.call("sheets_set_formula", address="C2", formula="=SUM(C1)")["value"] == value


@pytest.mark.parametrize("formula", ["=1+1", "=OPEN(A1)", "=SUM(A41)", "=SUM(A1,)", "=SUM(A1:C3)"])
def test_a_malformed_or_circular_formula_is_refused(formula):
    assert Sheet().refusal("sheets_set_formula", address="B2", formula=formula).status == 422


def test_text_that_looks_like_a_formula_stays_text():
    shown = Sheet(A1=1, A2="=SUM(A1)").call("sheets_get_cell", address="a2")
    assert shown == {"address": "A2", "value": "=SUM(A1)", "formula": None}


def test_a_plans_total_follows_its_units_and_prices():
    office = Sandbox()
    call = partial(office.call, workbook_id=office.first(workbooks).workbook_id)
    for line in (2, 3, 4):
        call("sheets_write_cell", address=f"B{line}", value=line)
        call("sheets_write_cell", address=f"C{line}", value=1.1)
    assert call("sheets_get_cell", address="D5")["value"] == 9.9


def test_only_the_owner_lifts_a_protection():
    sheet = Sheet(A1=1, B1=2)
    sheet.call("sheets_protect_range", cell_range="b2:b1")
    assert sheet.refusal("sheets_clear_range", cell_range="A1:B1").status == 403
    assert sheet.refusal("sheets_unprotect_range", cell_range="B1:B2", owner_id="x").status == 403
    sheet.call("sheets_unprotect_range", cell_range="B1:B2", owner_id=sheet.owner_id)
    sheet.call("sheets_clear_range", cell_range="A1:B1")
    assert sheet.call("sheets_read_range", cell_range="A1:H40")["items"] == []


ADDRESSES = st.sampled_from(["A1", "A2", "B1", "B2"])


class Editing(RuleBasedStateMachine):
    """Beside the sheet runs a model, in which a cell is a number or the addresses that it adds."""

    @initialize()
    def open_sheet(self):
        self.sheet, self.model, self.protected = Sheet(), {}, set()

    def value(self, address):
        held = self.model.get(address, 0)
        return sum(map(self.value, held)) if isinstance(held, list) else held

    def reaches(self, address, target):
        held = self.model.get(address)
        return address == target or (
            isinstance(held, list) and any(self.reaches(each, target) for each in held)
        )

    @rule(address=ADDRESSES, value=st.integers(-9, 9))
    def write(self, address, value):
        done = self.sheet.attempt("sheets_write_cell", address=address, value=value)
        assert bool(done) == (address not in self.protected)
        if done:
            self.model[address] = value

    @rule(address=ADDRESSES, inputs=st.lists(ADDRESSES, min_size=1, max_size=2))
    def add_up(self, address, inputs):
        done = self.sheet.attempt(
            "sheets_set_formula", address=address, formula=f"=SUM({','.join(inputs)})"
        )
        circular = any(self.reaches(each, address) for each in inputs)
        assert bool(done) == (address not in self.protected and not circular)
        if done:
            self.model[address] = inputs

    @rule(address=ADDRESSES)
    def protect(self, address):
        self.sheet.call("sheets_protect_range", cell_range=address)
        self.protected.add(address)

    @invariant()
    def the_sheet_shows_what_the_model_works_out(self):
        shown = self.sheet.call("sheets_read_range", cell_range="A1:B2")["items"]
        assert {each["address"]: each["value"] for each in shown} == {
            address: self.value(address) for address in self.model
        }


TestEditing = Editing.TestCase
