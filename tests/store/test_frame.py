import math
import warnings
from dataclasses import replace

import pandas as pd
import pytest

import complexmcp as cm
from complexmcp.store import database
from complexmcp.store.records import _dump_row, load_row, pack_episode
from tests.agents import scenario


def sweep(out, seeds, **options):
    calm = scenario("restock")
    return cm.sweep(calm, agents=["oracle"], seeds=seeds, out=out, workers=0, **options)


@pytest.mark.parametrize("page", [1, 2, 3])
def test_the_frame_is_the_same_wherever_the_pages_end(tmp_path, monkeypatch, page):
    sweep(tmp_path, [0])
    store = database.Store(tmp_path)
    [[(number, key, _)]] = store.pages()
    packed = pack_episode(store.episode(number), key, {})
    added = {3: {"mixed": "1"}, 4: {"mixed": None}, 1: {"mixed": True, "late": 7}, 2: {"mixed": 1}}
    for seed, cells in added.items():
        row = _dump_row(load_row(packed.row_json) | {"seed": seed} | cells)
        store.add([replace(packed, key=key._replace(seed=seed), row_json=row)])
    whole = cm.load(tmp_path).df
    monkeypatch.setattr(database, "_PAGE", page)
    results = cm.load(tmp_path)
    pd.testing.assert_frame_equal(results.df, whole, check_exact=True)
    assert list(results.df["seed"]) == [0, 1, 2, 3, 4]
    assert [*map(repr, results.df["mixed"])] == ["nan", "True", "1", "'1'", "None"]
    assert list(results.df["late"]) == pytest.approx([math.nan, 7, *[math.nan] * 3], nan_ok=True)
    assert results.episode(seed=3).seed == 3


def test_a_column_can_be_added_to_a_wide_frame_without_a_warning(tmp_path):
    df = sweep(tmp_path, [0], metrics={f"own_{n}": lambda _: 0.5 for n in range(100)}).df
    with warnings.catch_warnings(action="error"):
        assert list(df.assign(twice=df["own_99"] * 2)["twice"]) == [1]
