"""Store a small run in the current format, for the tests to open in every later version."""

from pathlib import Path

import complexmcp as cm
from complexmcp.store.database import FORMAT

FOLDER = Path(__file__).parent.parent / "tests" / "store" / f"format_{FORMAT}"
SCENARIO = {
    "tasks": ["restock", "order-status"],
    "faults": [{"kind": "lost_reply", "rate": 0.7}, {"kind": "maintenance", "for_s": 5}],
}

if __name__ == "__main__":
    FOLDER.mkdir()
    options = {"seeds": range(2), "vary": {"hints": [True, False]}, "workers": 0}
    results = cm.sweep(SCENARIO, agents=["oracle", "hasty"], out=FOLDER, **options)
    rows = results.df[["agent", "seed", "hints", "digest", "calls", "score"]]
    rows.to_json(FOLDER / "rows.json", orient="records", double_precision=15)
