"""Runs a file's loops. Only two threads of its own touch the disk, so no step waits for that."""

import collections
import contextlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from scream.files.checkpoints import save
from scream.live import record
from scream.live.crews import LARGEST_CREW, Crew, RunningLoop, started
from scream.live.links.base import Link
from scream.live.links.opening import Connections
from scream.live.locks import Locks
from scream.live.loops import LoopPlan, check_can_drive

FLUSH_SECONDS = 0.25  # the most of the record that a kill loses, besides the period that is running
SYNC_SECONDS = 10.0  # the same for a power cut
STOP_SECONDS = 10.0  # for which a stop waits for a link that hangs


class Runner:
    """Making one checks all that needs no connection. Nothing is written to a PLC without `drive`."""

    def __init__(
        self,
        plans: Sequence[LoopPlan],
        *,
        drive: bool = False,
        alternate: bool = False,
        stop: threading.Event | None = None,
    ) -> None:
        self.stop = stop or threading.Event()
        self._connections, self._locks = Connections(), Locks()
        self._saving: queue.SimpleQueue[RunningLoop | None] = queue.SimpleQueue()
        try:
            links = [self._claim(plan, drive) for plan in plans]
            self.loops = [
                RunningLoop(plan, link, i / len(plans), alternate=alternate)
                for i, (plan, link) in enumerate(zip(plans, links, strict=True))
            ]
        except BaseException:
            self.close()
            raise

    def _claim(self, plan: LoopPlan, drive: bool) -> Link:
        if drive:
            check_can_drive(plan)
        link = self._connections.link(plan, drive=drive)
        for file in (plan.checkpoint, plan.record, record.events_of(plan.record)):
            if file.parent.is_dir():
                self._locks.take(file.parent, file.name, plan.name, file.name)
        for point in link.writes:
            for place in link.places(point):
                self._locks.take(plan.file.parent, f"{link.endpoint} {place}", plan.name, f"{place} of {link.endpoint}")
        return link

    def crews(self) -> list[Crew]:
        groups = collections.defaultdict(list)
        for loop in self.loops:
            groups[loop.pilot.link.station, loop.plan.period].append(loop)
        cut = [group[i : i + LARGEST_CREW] for group in groups.values() for i in range(0, len(group), LARGEST_CREW)]
        return [Crew(loops, i / len(cut)) for i, loops in enumerate(cut)]

    def run(self, steps: int | None = None, each_second: Callable[[], None] = lambda: None) -> None:
        """Until `stop` is set, or each loop has taken `steps`. If no loop can start, a ValueError says why."""
        done = threading.Event()
        keepers = [started("record", self._keep_records, done), started("checkpoints", self._keep_checkpoints)]
        threads = [started("crew", crew.run, self.stop, steps, self._saving.put) for crew in self.crews()]
        try:
            while not self.stop.is_set() and (alive := [each for each in threads if each.is_alive()]):
                if all(loop.tried.is_set() and loop.refusal for loop in self.loops):
                    break
                each_second()
                alive[0].join(1.0 if all(loop.tried.is_set() for loop in self.loops) else 0.05)
        finally:
            self.stop.set()
            until = time.monotonic() + STOP_SECONDS
            for thread in threads:
                thread.join(max(until - time.monotonic(), 0.0))
            self._saving.put(None)
            keepers[1].join()
            done.set()
            keepers[0].join()
            self.close()
        refused = [f"{loop.plan.file}, loop {loop.plan.name}: {loop.refusal}" for loop in self.loops if loop.refusal]
        if len(refused) == len(self.loops) or (refused and steps is not None):
            raise ValueError("\n".join(refused))

    def close(self) -> None:
        self._connections.close()
        self._locks.release()

    def _keep_records(self, done: threading.Event) -> None:
        turns, turn, last = round(SYNC_SECONDS / FLUSH_SECONDS), 0, False
        while not last:
            last, turn = done.wait(FLUSH_SECONDS), turn + 1
            for i, loop in enumerate(self.loops):
                for journal in loop.journals:
                    with _minding_the_disk(loop, journal.path.name):
                        journal.flush(sync=last or (turn + i) % turns == 0)

    def _keep_checkpoints(self) -> None:
        while (loop := self._saving.get()) is not None:
            frozen, loop.frozen = loop.frozen, None
            if frozen is not None:
                with _minding_the_disk(loop, loop.plan.checkpoint.name):
                    save(pickle.loads(frozen), loop.plan.checkpoint)


@contextlib.contextmanager
def _minding_the_disk(loop: RunningLoop, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        loop.events.state("disk-failed", f"cannot write {name} ({error.strerror or error}); control goes on", key=name)
    else:
        loop.events.state("disk-failed", None, key=name)
