"""What the benchmarks share."""

from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"


def show(header, rows):
    """Prints a Markdown table."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(
            "|",
            " | ".join(
                cell if isinstance(cell, str) else f"{cell:.3g}" if cell < 1000 else f"{cell:.0f}" for cell in row
            ),
            "|",
            flush=True,
        )
