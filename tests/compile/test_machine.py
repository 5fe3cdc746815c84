import gc
import weakref

from rltrain.compile.native.machine import Machine


def test_code_in_a_reference_cycle_is_freed_without_a_crash():
    for _ in range(5):
        cycle = [Machine.host().load("define i32 @one() { ret i32 1 }")]
        cycle.append(cycle)
        engine = weakref.ref(cycle[0])
        del cycle
        gc.collect()
        assert engine() is None
