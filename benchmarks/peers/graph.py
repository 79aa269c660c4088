"""LangGraph with its MongoDB checkpointer and `durability="sync"`: one node a step, or by hand, fused and batched."""

import asyncio
import itertools
import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pymongo import MongoClient

from benchmarks.peers.calls import place_order
from benchmarks.peers.records import DURABLE, URI, Records
from benchmarks.workloads import IN_A_ROW, STEPS


class State(TypedDict, total=False):
    run: str
    items: list
    reply: dict
    result: str
    count: Annotated[int, operator.add]


class Engine(Records):
    @classmethod
    async def create(cls, board, by_hand):
        engine = cls(board)
        saver = MongoDBSaver(MongoClient(URI, **DURABLE), engine.db.name)
        graphs = engine.by_hand() if by_hand else engine.as_taught()
        engine.graphs = {name: graph.compile(checkpointer=saver) for name, graph in graphs.items()}
        engine.tasks = set()
        return engine

    def as_taught(self):
        return {
            "pipeline": line(*[self.call] * IN_A_ROW, self.end),
            "batch": self.for_each_item(self.call),
            "chain": line(self.approve, self.ask, self.save, self.end),
            "steps": line(*[self.add] * STEPS, self.tell, self.end),
            "fan-out": self.for_each_item(self.tell_item),
        }

    def for_each_item(self, node):
        graph = StateGraph(State).add_node("each", node).add_node("end", self.end).add_edge("each", "end")
        return graph.add_conditional_edges(
            START, lambda s: [Send("each", {"run": s["run"], "items": [i]}) for i in s["items"]]
        )

    def by_hand(self):
        async def ask_and_end(state):
            await self.end(state | await self.save(await self.ask(state)))

        async def steps(state):
            await self.tell(state)
            await self.end(state | {"count": STEPS})

        async def fan_out(state):
            await self.messages(state["run"], state["items"])
            await self.end(state | {"count": len(state["items"])})

        return {"chain": line(self.approve, ask_and_end), "steps": line(steps), "fan-out": line(fan_out)}

    async def approve(self, state):
        await self.approval(state["run"])
        return {"reply": interrupt("approve")}

    async def ask(self, state):
        await self.message(state["run"], "ask")
        return {"reply": interrupt("ask")}

    async def save(self, state):
        return state["reply"]["output"]

    async def call(self, state):
        await place_order()
        return {"count": 1}

    async def add(self, state):
        return {"count": 1}

    async def tell(self, state):
        await self.message(state["run"], "tell")

    async def tell_item(self, state):
        await self.message(state["run"], state["items"][0])
        return {"count": 1}

    async def end(self, state):
        await self.finish(state["run"], {key: state[key] for key in ["result" if "result" in state else "count"]})

    async def start(self, run, workload, given):
        self.invoke(run, workload, given | {"run": run})

    async def answer(self, run, step, body):
        self.invoke(run, "chain", Command(resume=body))

    def invoke(self, run, workload, given):
        async def until_it_stops():
            result = await self.graphs[workload].ainvoke(given, {"configurable": {"thread_id": run}}, durability="sync")
            for waiting in result.get("__interrupt__", ()):
                self.board.opened(run, waiting.value)

        self.tasks.add(task := asyncio.create_task(until_it_stops()))
        task.add_done_callback(self.tasks.discard)


def line(*nodes):
    graph, names = StateGraph(State), [f"n{index}" for index in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        graph.add_node(name, node)
    for source, target in itertools.pairwise([START, *names]):
        graph.add_edge(source, target)
    return graph
