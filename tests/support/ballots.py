"""The promises of one approval, checked from its events alone."""


def breaches_in(events, holders, barred, quorum):
    """`events` are JSON. `holders` are the members who were asked at first."""
    open_seats, seated, voters, is_settled = set(holders), set(holders), [], False
    for event in events:
        kind, actor, seat = event["type"], event.get("actor", {}).get("id"), event.get("onBehalfOf")
        if is_settled and kind in ("answer.applied", "approval.reassigned", "approval.escalated", "step.completed"):
            yield f"{kind} came after the approval had been settled"
        if kind == "answer.applied":
            if actor in barred or actor in voters:
                yield f"{actor} was counted, though barred or counted before"
            if (seat or actor) not in open_seats or (seat and actor in seated):
                yield f"{actor} voted for {seat or actor}, which was not their seat to vote in"
            open_seats.discard(seat or actor)
            voters.append(actor)
        elif kind in ("approval.reassigned", "approval.escalated"):
            if event["to"] in barred or (seat and seat not in open_seats):
                yield f"{kind} gave {event['to']} a seat that it may not give"
            open_seats.discard(seat)
            seated.discard(seat)
            if event["to"] not in (*seated, *voters):
                open_seats.add(event["to"])
                seated.add(event["to"])
            if len(open_seats) + len(voters) < quorum:
                yield "the quorum can no longer be reached"
        elif kind in ("step.completed", "step.fenced"):
            is_settled = True
            if event.get("port") == "approved" and len(voters) != quorum:
                yield f"it was approved by {voters}, and the quorum is {quorum}"
