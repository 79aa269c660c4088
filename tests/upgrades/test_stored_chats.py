"""A chat that an earlier release stored opens in the console, and goes on."""

from tests.console.support import signed_in
from tests.support.deployment import ok
from tests.support.dialogue import SESSIONS, proposing
from tests.upgrades import recording


def test_a_stored_chat_shows_its_result_and_takes_a_second_request(services, tmp_path, model):
    recorded = recording.load(recording.paths()[0])
    with recording.served(recorded, services, tmp_path, model.env()) as deployment:
        admin = recording.RecordedTeam(deployment.url, recorded["keys"]).admin
        session = deployment.mongo.dialogue_sessions.find_one()["_id"]
        assert "8518.30" in signed_in(admin).read(f"/chat/{session}")
        model.script(*proposing(product="tea"))
        for text in ("Tea as well", "confirm"):
            ok(admin.post(f"{SESSIONS}/{session}/message", json={"text": text}))
        listed = ok(admin.get("/api/gateway/dialogue/requests"))["items"]
        assert [(one["request"]["product"], one["stage"]) for one in listed] == [
            ("tea", "pending"),
            ("earphones", "answered"),
        ]
