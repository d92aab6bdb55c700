"""Runs the benchmarks: python benchmarks [NAME]..."""

import sys

import beside_pynol
import changing
import export
import identification
import learners
import live
import logs
import mechanisms
import ordinary
import planner
import quality
import reading
import research
import speed

BENCHMARKS = {
    "soak": quality.soak,  # first, since it reads the process's peak memory
    "speed": speed.main,
    "planner": planner.main,
    "export": export.main,
    "endurance": lambda: export.main(export.endurance),
    "recordings": quality.recordings,
    "sensors": quality.sensors,
    "generalisation": quality.generalisation,
    "alarms": quality.alarms,
    "mechanisms": mechanisms.main,
    "wrong-models": quality.wrong,
    "ordinary": ordinary.main,
    "live": live.main,
    "changing": changing.main,
    "limits": quality.limits,
    "log-to-loop": logs.log_to_loop,
    "doubts": identification.doubts,
    "recorded-logs": identification.recorded,
    "faulty-logs": identification.faults,
    "reading": reading.main,
    "certificates": research.certificates,
    "learners-in-control": research.learners_in_control,
    "learners": learners.main,
    "pynol": beside_pynol.main,
}

if not set(sys.argv[1:]) <= set(BENCHMARKS):
    sys.exit(f"Choose from: {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
