"""Runs the benchmarks, and ends with a table of what holds: python -m benchmarks [NAME]...

A benchmark falls short by `sys.exit(reason)`, and prints the word "skipped" for any part that it cannot run here.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

BENCHMARKS = {
    "soak": "quality.soak()",
    "speed": "speed.main()",
    "planner": "planner.main()",
    "export": "export.main()",
    "endurance": "export.main(export.endurance)",
    "recordings": "quality.recordings()",
    "sensors": "quality.sensors()",
    "generalisation": "quality.generalisation()",
    "alarms": "quality.alarms()",
    "mechanisms": "mechanisms.main()",
    "wrong-models": "quality.wrong()",
    "margins": "quality.margins()",
    "ordinary": "ordinary.main()",
    "live": "live.main()",
    "changing": "changing.main()",
    "limits": "quality.limits()",
    "nonlinear": "nonlinear.main()",
    "log-to-loop": "logs.log_to_loop()",
    "doubts": "identification.doubts()",
    "recorded-logs": "identification.recorded()",
    "faulty-logs": "identification.faults()",
    "reading": "reading.main()",
    "certificates": "research.certificates()",
    "learners-in-control": "research.learners_in_control()",
    "learners": "learners.main()",
    "pynol": "beside_pynol.main()",
}


def run(call, folder):
    """The result and its reason. Each has its own process, so a crash or a peak of memory touches no other."""
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-u", "-c", f"import {call.partition('.')[0]}; {call}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | {"PYTHONPATH": path}
    ) as child:
        lines = []
        for line in child.stdout:
            print(line, end="", flush=True)
            lines += [line.strip()] * bool(line.strip())
    if child.returncode not in (0, 1):
        return "broke", f"its process ended with status {child.returncode}"
    if child.returncode:
        return "broke" if "Traceback (most recent call last):" in lines else "falls short", "".join(lines[-1:])
    skipped = [line for line in lines if "skipped" in line.lower()]
    return "incomplete" if skipped else "holds", "; ".join(skipped)


def main(names, benchmarks=BENCHMARKS, folder=Path(__file__).parent):
    """Returns the exit status: 1 if any fell short or broke."""
    if unknown := [name for name in names if name not in benchmarks]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(benchmarks)}")
    rows = []
    for name in names or benchmarks:
        print(f"\n## {name}", flush=True)
        start = time.monotonic()
        rows.append((name, *run(benchmarks[name], folder), f"{time.monotonic() - start:.0f}"))
    print("\n## What holds\n")
    for row in (("benchmark", "result", "why", "seconds"), ["---"] * 4, *rows):
        print("|", " | ".join(row), "|")
    return int(any(result in ("falls short", "broke") for _, result, _, _ in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
