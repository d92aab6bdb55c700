"""What the benchmarks share."""

import sys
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


def require(**claims):
    """Ends with a failure if any claim, named by its keyword, is false."""
    if failed := [name.replace("_", " ") for name, holds in claims.items() if not holds]:
        sys.exit(f"Short: {'; '.join(failed)}")
