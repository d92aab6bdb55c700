"""Writes the generated recordings of the shipped examples `stage` and `duct` into a folder.

python examples/make_recordings.py src/scream/examples
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import wavfile
from scipy.signal import butter, lfilter


def stage(folder: Path) -> None:
    """Twelve minimum-jerk moves of 0.4 s, each followed by a rest of 0.2 s, at 500 Hz."""
    z = np.minimum(np.arange(300) / 200, 1.0)
    shape = np.column_stack([10 * z**3 - 15 * z**4 + 6 * z**5, 30 * z**2 * (1 - z) ** 2 / 0.4])
    stops = np.array([0, 120, 40, -80, -150, 30, 160, 100, -40, 60, -120, -20, 0])
    path = np.vstack([[start, 0] + move * shape for start, move in zip(stops, np.diff(stops), strict=False)])
    np.savetxt(folder / "stage.csv", path, "%.6f", ",", header="position [mm],speed [mm/s]", comments="")


def duct(folder: Path) -> None:
    """Ten seconds at 2 kHz of a fan's rumble and drifting hum: upstream, and at the listener with the speaker off."""
    rng, t = np.random.default_rng(0), np.arange(20_000) / 2000
    blade = 2 * np.pi * np.cumsum(95 + 4 * np.sin(0.9 * t)) / 2000
    rumble = lfilter(*butter(3, [40, 300], "bandpass", fs=2000), rng.normal(size=len(t)))
    fan = 0.12 * rumble + 0.05 * np.sin(blade) + 0.025 * np.sin(2 * blade)
    listener = lfilter([*np.zeros(14), 0.45, 0.15], [1, -1.05, 0.6], fan)
    heard = np.column_stack([fan, listener]) + 0.002 * rng.normal(size=(len(t), 2))
    wavfile.write(folder / "duct.wav", 2000, np.round(32768 * heard).astype(np.int16))
    taps = lfilter([0, 0, 0, 0, 0.35, 0.25], [1, -0.9, 0.5], np.eye(1, 24)[0])
    np.savetxt(folder / "duct-speaker.csv", taps, "%.5f", header="microphone", comments="")


if __name__ == "__main__":
    stage(Path(sys.argv[1]))
    duct(Path(sys.argv[1]))
