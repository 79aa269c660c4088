"""What `http_request` sends, and what it makes of whatever comes back."""

import gzip
import json

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from tests.channels.support import cause, retry
from tests.connections.certificates import Authority
from tests.connections.support import (
    OBJECT,
    TokenEndpoint,
    answering_with,
    calling,
    connect,
    output,
    response,
    retries,
)
from tests.support.plans import COUNT, TEXT, Team, literal, ref

MIB = 2**20
BY_ID = {"path": "/orders/{{ plan.input.id }}/lines", "input": {"id": TEXT}}


def typed(body, kind, **headers):
    return Response(body, headers={"content-type": kind} | {n.replace("_", "-"): v for n, v in headers.items()})


def test_a_request_carries_its_query_headers_and_json(team, service):
    connect(team, f"{service.url}/api/v2/")
    query = {"q": "a&b=c d", "tag": ["x", "y"], "max": 5, "all": True, "left": None}
    config = {"query": literal(query), "headers": literal({"X-Trace": 7}), "json": literal({"name": "Zoë"})}
    response(team, calling("/orders?fixed=1", method="POST", **config))
    (call,) = service.calls
    assert (call.method, call.target) == ("POST", "/api/v2/orders?fixed=1&q=a%26b%3Dc%20d&tag=x&tag=y&max=5&all=true")
    assert (call.headers["x-trace"], call.headers["content-type"]) == ("7", "application/json")
    assert json.loads(call.body) == {"name": "Zoë"}


def test_a_form_is_url_encoded(team, service):
    response(team, calling(method="POST", form=literal({"to": "a b&c", "n": [1, 2]})))
    assert service.calls[0].body == b"to=a+b%26c&n=1&n=2"
    assert service.calls[0].headers["content-type"] == "application/x-www-form-urlencoded"


def test_a_step_may_name_its_own_content_type(team, service):
    kind = "application/merge-patch+json"
    response(team, calling(method="PATCH", json=literal({}), headers=literal({"Content-Type": kind})))
    assert service.calls[0].headers.getlist("content-type") == [kind]


def test_a_post_with_no_body_has_no_content_type(team, service):
    response(team, calling(method="POST"))
    assert "content-type" not in service.calls[0].headers


def test_a_placeholder_cannot_add_a_segment_or_a_query(team, service):
    for text in ("../a/b?c=d#e", "%2e%2e", "ü x"):
        response(team, calling(**BY_ID), input={"id": text})
    sent = ["..%2Fa%2Fb%3Fc%3Dd%23e", "%252e%252e", "%C3%BC%20x"]
    assert [call.target for call in service.calls] == [f"/orders/{segment}/lines" for segment in sent]


def test_what_the_author_wrote_in_a_path_is_encoded_once(team, service):
    response(team, calling("/größe/a%2Fb/100%/x y"))
    assert service.calls[0].target == "/gr%C3%B6%C3%9Fe/a%2Fb/100%25/x%20y"


def test_an_empty_or_dot_placeholder_fails_the_step(team, service):
    team.publish(calling(**BY_ID))
    codes = [cause(team, team.start(input={"id": text}))["code"] for text in ("", ".", "..")]
    assert codes == ["http.request_invalid"] * 3 and not service.calls


def test_computed_headers_cannot_be_reserved_or_hold_a_line_break(team, service):
    team.publish(calling(headers=ref("plan.input.headers"), input={"headers": OBJECT}))
    for headers in ({"HOST": "a"}, {"Idempotency-Key": "a"}, {"Content-Length": 0}, {"A": "b\r\nC: d"}, {"a b": "c"}):
        assert cause(team, team.start(input={"headers": headers}))["code"] == "http.request_invalid"
    assert not service.calls


def test_a_response_gives_its_status_headers_and_body_but_no_cookie(team, service):
    service.script("/x", JSONResponse([1, {"a": None}], 201, {"Location": "/x/1", "Set-Cookie": "session=1"}))
    found = response(team)
    assert (found["status"], found["body"], found["headers"]["location"]) == (201, [1, {"a": None}], "/x/1")
    response(team)
    assert "set-cookie" not in found["headers"] and "cookie" not in service.calls[1].headers


def test_output_keeps_the_declared_fields_alone(team, service):
    service.script("/x", JSONResponse({"id": 7, "buyer": {"name": "Ana", "card": "4242"}, "more": 1}))
    fields = {"id": COUNT, "buyer": OBJECT | {"properties": {"name": TEXT}}}
    assert response(team, calling(output=fields))["body"] == {"id": 7, "buyer": {"name": "Ana"}}


def test_a_null_in_an_optional_field_is_taken_as_absent(team, service):
    service.script("/x", JSONResponse({"id": 7, "note": None}))
    assert response(team, calling(output={"id": COUNT, "note": {"type": "string"}}))["body"] == {"id": 7}


READABLE = {
    "no body": (Response(status_code=204), None, ""),
    "text": (typed("{not json", "text/plain"), None, "{not json"),
    "latin-1 text": (typed(b"Zo\xeb", "text/plain; charset=iso-8859-1"), None, "Zoë"),
    "latin-1 json": (typed(b'["Zo\xeb"]', "application/json; charset=iso-8859-1"), None, ["Zoë"]),
    "utf-8 json called latin-1": (typed('["Zoë"]', "application/json; charset=iso-8859-1"), None, ["Zoë"]),
    "unknown charset": (typed("Zoë", "text/plain; charset=nonsense"), None, "Zoë"),
    "charset that is not for text": (typed("Zoë", "text/plain; charset=base64"), None, "Zoë"),
    "byte order mark": (typed(b"\xef\xbb\xbf[1]", "application/problem+json"), None, [1]),
    "json called html": (typed('{"id": 7}', "text/html"), {"id": COUNT}, {"id": 7}),
    "gzip unasked": (typed(gzip.compress(b"hello"), "text/plain", content_encoding="gzip"), None, "hello"),
    "long header": (typed("hello", "text/plain", content_security_policy="a" * 12_000), None, "hello"),
}


@pytest.mark.parametrize(("answer", "fields", "body"), READABLE.values(), ids=READABLE)
def test_an_unusual_response_is_read(team, service, answer, fields, body):
    service.script("/x", answer)
    assert response(team, calling(output=fields, retry=retry(1)))["body"] == body


def endless():
    for _ in range(200):
        yield b"x" * 65536


UNUSABLE = {
    "html called json": (typed("<html>", "application/json"), None, "not JSON"),
    "html for output": (typed("<html>", "text/html"), {"id": COUNT}, "not JSON"),
    "wrong type": (JSONResponse({"id": "7"}), {"id": COUNT}, "id"),
    "list for output": (JSONResponse([]), {"id": {"type": "integer"}}, "object"),
    "no body for output": (Response(status_code=204), {"id": COUNT}, "id"),
    "too deep": (typed("[" * 100 + "]" * 100, "application/json"), None, "nested"),
    "huge": (typed(b"x" * (MIB + 1), "text/plain"), None, "1 MiB"),
    "huge stream": (StreamingResponse(endless()), None, "1 MiB"),
    "huge unpacked": (typed(gzip.compress(b"x" * 8 * MIB), "text/plain", content_encoding="gzip"), None, "1 MiB"),
    "huge as json": (typed(b"\x01" * (MIB // 2), "text/plain"), None, "1 MiB"),
}


@pytest.mark.parametrize(("answer", "fields", "reason"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_response_fails_the_step_at_once(team, service, answer, fields, reason):
    service.script("/x", answer)
    found = cause(team, team.start(calling(output=fields)))
    assert (found["code"], len(service.calls)) == ("http.output_invalid", 1)
    assert reason in found["message"]


def test_a_body_just_under_the_limit_is_read(team, service):
    service.script("/x", typed(b"x" * (MIB - 1000), "text/plain"))
    assert len(response(team)["body"]) == MIB - 1000


def test_a_bad_status_gives_the_start_of_the_body(team, service):
    service.script("/x", Response("no such\n order " + "x" * 2 * MIB, 404))
    found = cause(team, team.start(calling()))
    assert found["code"] == "http.status" and "404: no such order x" in found["message"]
    assert len(found["message"]) < 600


def test_a_redirect_is_not_followed(team, service):
    service.script("/x", RedirectResponse(f"{service.url}/moved"))
    found = cause(team, team.start(calling()))
    assert found["code"] == "http.status" and "307" in found["message"] and len(service.calls) == 1


@pytest.mark.parametrize("raw", [b"", b"220 mail\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"], ids=str)
def test_a_post_with_a_broken_answer_is_not_repeated(team, raw):
    with answering_with(raw) as (url, requests):
        connect(team, url)
        assert cause(team, team.start(calling(method="POST")))["code"] == "http.interrupted"
    assert len(requests) == 1


def test_a_stalled_service_holds_up_no_other_run(team, service, hold):
    service.script("/stalls", *[hold] * 20)
    team.publish(calling("/stalls"), "stalls")
    stalled = [team.start(name="stalls") for _ in range(20)]
    service.wait_for(20)
    assert response(team)["status"] == 200 and service.in_flight == 20
    hold.set()
    assert all(output(team, run) for run in stalled)


def test_https_works_with_an_authority_that_the_operator_trusts(team, authority):
    with authority.serving() as url:
        connect(team, url)
        assert response(team, calling(retry=retry(1)))["body"] == "hello"


def test_a_certificate_from_another_authority_is_refused(team, tmp_path):
    with Authority(tmp_path).serving() as url:
        connect(team, url)
        found = cause(team, team.start(calling(retry=retry(1))))
    assert found["code"] == "http.unreachable" and "certificate" in found["message"]


def test_the_address_guard_covers_the_service_and_its_token_endpoint(deploy, service):
    team = Team(deploy({"LOOPPLAN_ALLOWED_NETWORKS": ""}).start().new_tenant())
    for name, auth in (("plain", None), ("oauth2", TokenEndpoint(service).auth)):
        connect(team, service.url, name, auth=auth)
        found = cause(team, run := team.start(calling(connection=name)))
        assert found["code"] == "http.unreachable" and "LOOPPLAN_ALLOWED_NETWORKS" in found["message"]
        assert not retries(team, run)
    assert not service.calls
