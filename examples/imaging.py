"""A CT scan: a slice is rebuilt from its shadows, by filtered back projection.

Usage: imaging.py [PIXELS ALONG A SIDE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

# The body is a sum of discs, each with its x, y, radius and density.
DISCS = [
    (0, 0, 0.9, 1),
    (0, 0, 0.82, -0.6),
    (-0.35, 0.2, 0.25, -0.25),
    (0.4, 0.25, 0.18, 0.3),
    (0.1, -0.5, 0.1, 0.5),
    (-0.2, -0.5, 0.03, 0.5),
]


def scan(angles, detector):
    shadows = np.zeros((len(angles), len(detector)))
    for x, y, radius, density in DISCS:
        miss = detector - (x * np.cos(angles) + y * np.sin(angles))[:, None]
        shadows += 2 * density * np.sqrt(np.maximum(radius**2 - miss**2, 0))
    return shadows


def rebuild(shadows, angles, detector, pixels):
    padded, spacing = 4 * len(detector), detector[1] - detector[0]
    ramp = np.fft.rfftfreq(padded, spacing)
    filtered = np.fft.irfft(np.fft.rfft(shadows, padded) * ramp)
    image = np.zeros((len(pixels), len(pixels)))
    for angle, row in zip(angles, filtered, strict=True):
        place = (pixels * np.cos(angle) + pixels[:, None] * np.sin(angle) - detector[0]) / spacing
        left = place.astype(int)
        image += row[left] + (place - left) * (row[left + 1] - row[left])
    return image * np.pi / len(angles)


n = int(sys.argv[1]) if len(sys.argv) > 1 else 400
angles, detector = np.linspace(0, np.pi, n, endpoint=False), np.linspace(-1.5, 1.5, 2 * n)
image = rebuild(scan(angles, detector), angles, detector, np.linspace(-1, 1, n))
print(f"density at the centre: {image[n // 2, n // 2]:.4f}")
print(f"exact: {DISCS[0][3] + DISCS[1][3]:.4f}")

plt.figure(figsize=(4, 3), layout="constrained")
plt.imshow(image, cmap="gray", vmin=0, vmax=1, origin="lower", extent=(-1, 1, -1, 1))
plt.title("The rebuilt slice")
plt.savefig("imaging.png")
