"""Memory goes back to the system when nothing uses it."""

SETUP = """
import gc, time
import numpy as np, partita

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096 >> 20

def large(x):
    table = np.sort(x[:, None] * x)
    return table - table.T

x = np.linspace(0, 1, 4000)
plan = partita.compile(large, x)
before = resident()
assert plan(x)[0, 0] == 0
assert resident() > before + 100
"""


def test_memory_goes_with_the_plan_that_needed_it(run_script):
    run_script(SETUP + "del plan\ngc.collect()\nassert resident() < before + 40")


def test_idle_memory_goes_and_the_plan_still_runs(run_script):
    run_script(SETUP + "while resident() > before + 40: time.sleep(0.1)\nassert plan(x)[0, 0] == 0")
