"""A seeded list of faults, and the dealing of them in step with the load."""

import itertools
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from random import Random

from tests.chaos.cluster import APIS, SERVICES, WORKERS

SIGNALS = {"kill": signal.SIGKILL, "pause": signal.SIGSTOP, "restart": signal.SIGTERM}
_TARGETS = [*[(name,) for name in (*WORKERS, *WORKERS, *APIS, *SERVICES)], WORKERS, ("worker 1", "Temporal")]
_MOST_AT_ONCE = 2
# Longer than every lease, heartbeat timeout and workflow task, so the process wakes to find its work given to another.
_LONG_PAUSE = 13
_LONGEST_DRAIN = 90


@dataclass(frozen=True)
class Fault:
    kind: str
    targets: tuple[str, ...]
    seconds: float
    """How long its targets stay away, start-up aside."""
    aim_seconds: float = 0
    """How long to wait for a worker to be in the middle of a model call and of an unsafe HTTP call."""

    def __str__(self):
        return f"{self.kind} {' and '.join(self.targets)} for {self.seconds:.1f} s"


def schedule(seed, count):
    """Targets are dealt like cards, so that any ten faults in a deal reach every process."""
    chance = Random(f"{seed} faults")
    deck = itertools.chain.from_iterable(chance.sample(_TARGETS, len(_TARGETS)) for _ in itertools.count())
    faults = []
    for targets in itertools.islice(deck, count):
        [kind] = chance.choices(list(SIGNALS), [5, 4, 1])
        seconds = _LONG_PAUSE if kind == "pause" and chance.random() < 0.25 else chance.uniform(0.2, 2.5)
        faults.append(Fault(kind, targets, seconds, chance.choice([0, 1]) if targets[0] in WORKERS else 0))
    return faults


class Dealer:
    """Runs in the thread that started the cluster, since a process does not outlive the thread that starts it."""

    def __init__(self, cluster, gates, load, deadline, say):
        self._members, self._gates, self._load = cluster.members, gates, load
        self._deadline, self._say = deadline, say
        self._away = {}
        self.dealt = []

    def deal(self, faults):
        """Spread the faults evenly over the load, and bring everything back."""
        for number, fault in enumerate(faults):
            self._load.allowed = (number + 1) / len(faults)
            if not self.tend_until(partial(self._is_due, fault, (number + 0.5) / len(faults))):
                break
            self._strike(fault)
            self._say(f"{number + 1}/{len(faults)}: {fault}")
        self._load.allowed = 1
        while self._away:
            self._tend_all(0.05)

    def tend_until(self, done, every=0.05):
        """Bring back whatever is due to return, until `done`. False if the trial's time runs out first."""
        while not done():
            if time.monotonic() > self._deadline:
                return False
            self._tend_all(every)
        return True

    def _is_due(self, fault, share):
        standing = all(name not in self._away and self._members[name].ready() for name in fault.targets)
        # A service that is started takes the other with it, so their faults do not overlap.
        alone = not ({*fault.targets} & {*SERVICES} and self._away.keys() & {*SERVICES})
        return self._load.begun >= share and standing and alone and len(self._away) < _MOST_AT_ONCE

    def _strike(self, fault):
        with ExitStack() as holding:
            for gate in self._gates:
                holding.enter_context(gate.holding())
            give_up_at = time.monotonic() + fault.aim_seconds
            for gate in self._gates:
                gate.caught.wait(give_up_at - time.monotonic())
            for name in fault.targets:
                self._members[name].daemon.send(SIGNALS[fault.kind])
                self._away[name] = fault, time.monotonic() + fault.seconds
        self.dealt.append(fault)

    def _tend_all(self, rest):
        for name in self._members:
            self._tend(name)
        time.sleep(rest)

    def _tend(self, name):
        member = self._members[name]
        if name not in self._away:
            if not member.daemon.running:
                # A program that finds no MongoDB as it starts says so and exits, for its supervisor to start again.
                if not member.daemon.log.read_text(errors="replace").startswith("error store.unavailable"):
                    self._load.ledger.surprises.append(f"{name} ended by itself: see {member.daemon.log}")
                member.start()
            return
        fault, back_at = self._away[name]
        if (late := time.monotonic() - back_at) < 0:
            return
        if fault.kind == "pause":
            member.daemon.send(signal.SIGCONT)
        elif not member.daemon.running:
            member.start()
        elif late > _LONGEST_DRAIN:
            self._load.ledger.surprises.append(f"{name} did not stop when asked: see {member.daemon.log}")
            member.daemon.stop(signal.SIGKILL)
            member.start()
        else:
            return
        del self._away[name]
