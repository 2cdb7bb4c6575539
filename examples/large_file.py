"""The correlations of 100 weather stations, from a file of readings that may not fit in memory.

Usage: large_file.py [READINGS]

It first writes `readings.npy`, 800 bytes for each reading, and removes it at the end.
"""

import os
import sys

import matplotlib.pyplot as plt
import numpy as np
import partita

STATIONS = 100


def write_readings(path, count):
    """Ten regions of ten stations. Half of a station's variance is its region's weather."""
    rng = np.random.default_rng(0)
    file = np.lib.format.open_memmap(path, "w+", float, (count, STATIONS))
    for start in range(0, count, 10_000):
        rows = min(10_000, count - start)
        weather = np.repeat(rng.standard_normal((rows, 10)), STATIONS // 10, axis=1)
        file[start : start + rows] = 15 + weather + rng.standard_normal((rows, STATIONS))
    file.flush()


def correlations(readings):
    scores = (readings - readings.mean(axis=0)) / readings.std(axis=0)
    return scores.T @ scores / len(scores)


write_readings("readings.npy", int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)
found = correlations(partita.load("readings.npy"))  # np.load would read it all at once
print(f"correlation within a region: {found[0, 1:10].mean():.4f}")
print(f"between regions: {found[0, 10:].mean():.4f}")
os.remove("readings.npy")

plt.figure(figsize=(4, 3), layout="constrained")
plt.imshow(found)
plt.colorbar()
plt.title("Correlation between stations")
plt.savefig("large_file.png")
