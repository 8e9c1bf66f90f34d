"""Each Python that a test starts runs this first, since conftest.py puts it on PYTHONPATH."""

import gc

# At the default of 700, the collector scans the modules again and again as they are imported.
gc.set_threshold(50_000)
