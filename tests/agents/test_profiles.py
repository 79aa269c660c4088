import pytest

from tests.support.deployment import User, loopplan, ok, refusal
from tests.support.dialogue import SESSIONS, Chat, add_facade

TRIGGER = {"trigger": {"pattern": "/tasks/*/requests/*"}}


def test_a_profile_comes_back_as_written_but_for_its_secret(admin):
    delivery = {"mode": "plan", "plan": "refund", "input": {"order": {"ref": "event.value.order"}}}
    contract = TRIGGER | {"input": {"schema": {"properties": {"a": {"const": None}}}}, "delivery": delivery}
    profile = {
        "gatewayUrl": "https://example.com/in",
        "gatewaySecret": "whsec_" + "hidden" * 4,
        "stateContract": contract,
    }
    shown = ok(admin.put("/api/agents/payer", json=profile))
    assert shown["stateContract"]["input"]["schema"] == contract["input"]["schema"]
    assert shown["stateContract"]["delivery"] == delivery
    assert ok(admin.get("/api/agents"))["items"] == [shown]
    assert "hidden" not in str(shown)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"stateContract": TRIGGER | {"delivery": {"mode": "local-skill"}}}, "skillIds"),
        ({"stateContract": TRIGGER | {"delivery": {"mode": "supplier-attached"}}}, "a2aEndpoint"),
        ({"stateContract": TRIGGER | {"delivery": {"mode": "plan"}}}, "needs `plan`"),
        ({"stateContract": {"trigger": {"pattern": "/tasks/a*"}}}, "pattern"),
        ({"tools": ["shell"]}, "state_read"),
        ({"budget": {"maxSteps": 0}}, "maxSteps"),
        ({"gatewayUrl": "file:///tmp/x"}, "http"),
        ({"a2aEndpoint": "https://user:word@example.com"}, "password"),
        ({"model": {"api_base": "https://example.com"}}, "model"),
    ],
)
def test_a_faulty_profile_is_refused_with_its_cause(admin, profile, cause):
    response = admin.put("/api/agents/a", json=profile)
    assert refusal(response) == (422, "request.invalid")
    assert cause in response.json()["message"]


def test_a_faulty_schema_is_refused_and_no_reference_is_fetched(admin, model):
    for schema in [
        {"type": "text"},
        {"pattern": "("},
        {"$schema": 1},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"$ref": "#/required", "required": ["a"]},
        {"$ref": "#/x", "x": {"$ref": f"{model.url}/schema"}},
        {"items": {"$ref": f"{model.url}/schema"}},
    ]:
        assert refusal(admin.put("/api/skills/s", json={"output_schema": schema})) == (422, "request.invalid"), schema
    tree = {"properties": {"children": {"items": {"$ref": "#"}}}}
    assert ok(admin.put("/api/skills/s", json={"output_schema": tree}))["output_schema"] == tree


def test_only_an_active_facade_with_its_skills_is_admitted(admin):
    def opening(**profile):
        add_facade(admin, **profile)
        return refusal(admin.post(SESSIONS, json={"agentId": "helper"}))

    assert opening(status="inactive") == (409, "agent.inactive")
    assert opening(external=True) == (409, "agent.not_facade")
    assert opening(gatewayUrl="https://example.com") == (409, "agent.not_facade")
    assert opening(skillIds=["nothing"]) == (409, "agent.skill_missing")
    assert refusal(admin.post(SESSIONS, json={"agentId": "nobody"})) == (404, "not_found")


def test_without_a_model_a_turn_says_what_to_set(admin, strict_api):
    add_facade(admin)
    response = Chat(User(strict_api.url, admin.key)).send()
    assert refusal(response) == (503, "model_not_configured")
    assert "LOOPPLAN_MODEL" in response.json()["message"]


def test_a_profile_can_only_name_a_model_of_the_operators(admin, model):
    add_facade(admin, model="openai/gpt-5")
    assert refusal(Chat(admin).send()) == (503, "model_not_configured")
    assert model.requests == []


def test_a_bad_setting_stops_the_start_and_is_named(deployment):
    started = loopplan("serve", "--port", 0, env=deployment.env | {"AGENT_DIALOGUE_MAX_TURNS": "many"})
    assert started.returncode == 1
    assert "settings.invalid: AGENT_DIALOGUE_MAX_TURNS" in started.stderr
