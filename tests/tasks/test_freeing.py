import gc
import weakref

from complexmcp.servers.tables import Seeded
from complexmcp.tasks.catalogue import installed
from complexmcp.tasks.generator.walk import Generator


def test_a_seeds_rows_are_freed_without_waiting_for_the_garbage_collector():
    generator = Generator(installed().members, installed().toolbox)
    generator.make(Seeded(0), 10, None)  # So that no tool is used for the first time below.
    seeded = Seeded(0)
    alive = weakref.ref(seeded)
    gc.disable()
    try:
        generator.make(seeded, 10, None)
        del seeded
        assert alive() is None
    finally:
        gc.enable()
