"""Tasks from other benchmarks, with their verifiers."""

from complexmcp.imported.cleanups import cleanup
from complexmcp.imported.operators import operator

__all__ = ["cleanup", "operator"]
