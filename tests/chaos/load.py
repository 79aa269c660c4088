"""A seeded list of errands, run a bounded number at a time in a thread of its own, and whoever answers the inboxes."""

import asyncio
import itertools
import threading
from functools import partial
from random import Random

import aiohttp
from temporalio.client import Client as Temporal

from tests.chaos import plans
from tests.chaos.board import Board
from tests.chaos.client import Client
from tests.chaos.errands import LEASE_SECONDS, Errands
from tests.chaos.ledger import Ledger
from tests.chaos.shipments import Shipments

AT_ONCE = 80
_EVERY_SO_MANY_RUNS = {"write": 8, "count": 20, "chat": 20, "pay": 10, "ship": 10, "roll_back": 15}
_CLAIMERS = 3


class Load(threading.Thread):
    def __init__(self, seed, runs, team, urls, temporal_address):
        super().__init__(daemon=True)
        self._seed, self._runs, self._team, self._urls, self._address = seed, runs, team, urls, temporal_address
        self.ledger = Ledger()
        self.begun = self.allowed = 0.0
        """Shares of the load. Whoever deals the faults raises `allowed`, so that neither outruns the other."""
        self._unfinished = set()
        self._leaving = False

    @property
    def finished(self):
        return self.begun == 1 and not self._unfinished

    def unfinished(self):
        return sorted(task.get_name() for task in list(self._unfinished))

    def leave(self):
        self._leaving = True
        self.join()

    def run(self):
        asyncio.run(self._run())

    async def _run(self):
        timeout, unlimited = aiohttp.ClientTimeout(total=30), aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(timeout=timeout, connector=unlimited) as session:
            team = self._team
            admin, ana, bot, packer, shipper, sender = (
                Client(session, self._urls, key, self.ledger, Random(self._seed))
                for key in (team.admin.key, team.ana.key, team.bot.key, team.packer.key, team.shipper.key, None)
            )
            voters = {
                name: Client(session, self._urls, user.key, self.ledger, Random(self._seed))
                for name, user in team.voters.items()
            }
            temporal = await Temporal.connect(self._address)
            errands = Errands(admin, sender, team.admin.tenant, temporal, self.ledger, Board(voters, self.ledger))
            errands.ship = Shipments(admin, shipper, self.ledger).ship
            work = [self._hand_out(errands), *(self._attend(errands, user) for user in (ana, bot))]
            work += [self._claim(errands, packer, number) for number in range(_CLAIMERS)]
            tasks = [asyncio.create_task(self._noting(part)) for part in work]
            while not self._leaving:
                await asyncio.sleep(0.05)
            for task in (tasks := [*tasks, *self._unfinished]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _hand_out(self, errands):
        room, deck = asyncio.Semaphore(AT_ONCE), _deck(Random(self._seed))
        for number in range(self._runs):
            while number / self._runs >= self.allowed:
                await asyncio.sleep(0.05)
            due = {"run": partial(errands.run, plan=next(deck))}
            due |= {kind: getattr(errands, kind) for kind, every in _EVERY_SO_MANY_RUNS.items() if number % every == 0}
            for kind, errand in due.items():
                await room.acquire()
                name = f"{kind}-{number}"
                self._begin(name, errand(name, Random(f"{self._seed} {name}"))).add_done_callback(
                    lambda _: room.release()
                )
            self.begun = (number + 1) / self._runs

    async def _attend(self, errands, user):
        seen, chance = set(), Random(self._seed)
        while True:
            for item in (await user.ask("GET", "/api/inbox?wait=5&limit=1000"))["items"]:
                if (name := f"{item['runId']} {item['stepId']}") not in seen:
                    seen.add(name)
                    self._begin(f"answer {name}", errands.settle(user, item, chance))
            # Items stay in the inbox while they are being answered, so the long-poll alone would not wait.
            await asyncio.sleep(0.3)

    async def _claim(self, errands, user, number):
        chance = Random(f"{self._seed} claimer {number}")
        while True:
            wanted = {"wait": 5, "limit": chance.choice([1, 3]), "leaseSeconds": LEASE_SECONDS}
            for item in (await user.ask("POST", "/api/inbox/claim", wanted))["items"]:
                self._begin(item["claimId"], errands.pack(user, item, chance))

    def _begin(self, name, work):
        task = asyncio.create_task(self._noting(work), name=name)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def _noting(self, work):
        try:
            await work
        except Exception as error:
            self.ledger.surprises.append(f"{asyncio.current_task().get_name()}: {error!r}")


def _deck(chance):
    """Plans' names without end. They are dealt like cards, so that even a short load has every plan."""
    cards = [name for name, share in plans.SHARES.items() for _ in range(share)]
    return itertools.chain.from_iterable(chance.sample(cards, len(cards)) for _ in itertools.count())
