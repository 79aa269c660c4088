"""One trial: start a cluster, load it while dealing the faults, let it come to rest, and collect the evidence."""

import json
import time

from tests.chaos import model, plans
from tests.chaos.bank import Bank
from tests.chaos.checker import Evidence
from tests.chaos.cluster import running_cluster
from tests.chaos.faults import Dealer
from tests.chaos.histories import any_running, read_histories
from tests.chaos.load import Load
from tests.chaos.records import at_rest, read_records
from tests.chaos.rollbacks import OpsServer
from tests.support.deployment import LOOPPLAN, run_async
from tests.support.model_server import ModelServer
from tests.support.outside import serving


def hold_trial(folder, seed, runs, faults, seconds, launcher=LOOPPLAN, say=print):
    """`launcher` stands for the `loopplan` command. What is unfinished after `seconds` is a breach."""
    bank, ops = Bank(seed), OpsServer()
    with (
        ModelServer() as provider,
        serving(bank.app) as bank_url,
        serving(ops.app) as ops_url,
        running_cluster(folder, launcher, provider.env() | _naming(ops_url)) as cluster,
    ):
        provider.default = script = model.Script()
        db, address = cluster.deployment.mongo, cluster.temporal_address
        load = Load(seed, runs, plans.set_up(cluster.deployment.new_tenant(), bank_url), cluster.urls, address)
        dealer = Dealer(cluster, [script.gate, bank.gate], load, time.monotonic() + seconds, say)

        def rested():
            return load.finished and at_rest(db) and not run_async(any_running(address))

        load.start()
        try:
            dealer.deal(faults)
            say("waiting for the work in hand to end")
            if not dealer.tend_until(rested, every=0.5):
                load.ledger.surprises.append(f"not at rest after {seconds} s; unfinished: {load.unfinished()[:10]}")
        finally:
            load.leave()
        say("reading the records and replaying the histories")
        records = read_records(db)
        histories = run_async(read_histories(address, cluster.deployment.env["LOOPPLAN_MONGO_URI"], records.runs))
        calls = ([call for call in bank.calls if (call.run_id in records.shipments) == side] for side in (False, True))
        return Evidence(dealer.dealt, load.ledger, records, histories, model.prompts(provider), *calls, ops.calls)


def _naming(ops_url):
    return {"LOOPPLAN_MCP_SERVERS": json.dumps({"ops": {"url": f"{ops_url}/mcp"}})}
