"""Each scheme against its sender's published example or documented format."""

import time

import pytest

from loopplan.base.errors import ApiError
from loopplan.connectors.signatures import delivery_id
from tests.events.senders import SENDERS, standard, stripe
from tests.support.outside import SECRET

# From "Testing the webhook payload validation" in GitHub's page "Validating webhook deliveries".
GITHUB_EXAMPLE = (
    "github",
    "It's a Secret to Everybody",
    {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"},
    b"Hello, World!",
)
# From libraries/python/tests/test_webhooks.py in the repository standard-webhooks/standard-webhooks.
STANDARD_TIME = 1614265330
STANDARD_EXAMPLE = (
    "standard",
    "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": str(STANDARD_TIME),
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    },
    b'{"test": 2432232314}',
)
# Stripe's example header comes without its secret. This one follows stripe/_webhook.py in stripe/stripe-python:
# printf '1700000000.{"id":"evt_1"}' | openssl dgst -sha256 -hmac whsec_example
STRIPE_TIME = 1700000000
STRIPE_MAC = "2f6f24854ba5c8d505c37e6fc0a06fc74456f1a4042208e7acdd4bd0bdbd599e"
STRIPE_BODY = b'{"id":"evt_1"}'


def refused(*delivery):
    with pytest.raises(ApiError) as raised:
        delivery_id(*delivery)
    return raised.value.code


def from_stripe(header, now=STRIPE_TIME):
    return "stripe", "whsec_example", {"stripe-signature": header}, STRIPE_BODY, now


def identify(scheme, body, headers):
    headers = {name.lower(): value for name, value in headers.items()}
    return delivery_id(scheme, SECRET, headers, body, time.time())


@pytest.mark.parametrize("example", [GITHUB_EXAMPLE, STANDARD_EXAMPLE], ids=lambda example: example[0])
def test_a_published_example_is_accepted_until_a_byte_of_it_changes(example):
    *signed, body = example
    assert delivery_id(*signed, body, STANDARD_TIME)
    assert refused(*signed, body + b" ", STANDARD_TIME) == "hook.signature_invalid"


def test_one_good_stripe_signature_among_several_is_enough():
    header = f"t={STRIPE_TIME},v1={'0' * 64},v1={STRIPE_MAC},v0={'1' * 64}"
    assert delivery_id(*from_stripe(header)) == "evt_1"


@pytest.mark.parametrize(
    "header",
    [f"t={STRIPE_TIME},v0={STRIPE_MAC}", f"t={STRIPE_TIME + 1},v1={STRIPE_MAC}", f"v1={STRIPE_MAC}", "", "=,é"],
)
def test_stripe_needs_a_v1_signature_of_the_time_that_is_named(header):
    assert refused(*from_stripe(header)) == "hook.signature_invalid"


def test_one_good_standard_signature_among_several_is_enough():
    scheme, secret, headers, body = STANDARD_EXAMPLE
    headers = headers | {"webhook-signature": f"v1a,AAAA v1,BBBB {headers['webhook-signature']}"}
    assert delivery_id(scheme, secret, headers, body, STANDARD_TIME) == headers["webhook-id"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_timestamp_may_be_five_minutes_off_and_no_more(sign):
    header = f"t={STRIPE_TIME},v1={STRIPE_MAC}"
    assert delivery_id(*from_stripe(header, STRIPE_TIME + sign * 300))
    assert delivery_id(*STANDARD_EXAMPLE, STANDARD_TIME + sign * 300)
    assert refused(*from_stripe(header, STRIPE_TIME + sign * 301)) == "hook.timestamp_stale"
    assert refused(*STANDARD_EXAMPLE, STANDARD_TIME + sign * 301) == "hook.timestamp_stale"


@pytest.mark.parametrize("header", ["Bearer token", "bearer token", "BEARER  token"])
def test_the_word_bearer_may_be_in_any_case(header):
    assert delivery_id("bearer", "token", {"authorization": header, "idempotency-key": "k"}, b"{}", 0) == "k"


@pytest.mark.parametrize("header", ["token", "Basic token", "Bearer Token", "Bearer", "Bearer token2"])
def test_any_other_authorization_is_refused(header):
    assert refused("bearer", "token", {"authorization": header}, b"{}", 0) == "hook.signature_invalid"


def test_an_unsigned_github_delivery_id_does_not_make_a_new_delivery():
    assert len({identify("github", b"{}", SENDERS["github"](b"{}", name)) for name in "ab"}) == 1


def test_standard_deliveries_with_one_body_differ_by_their_ids():
    assert len({identify("standard", b"{}", standard(b"{}", name)) for name in "ab"}) == 2


def test_stripe_deliveries_without_a_usable_id_differ_by_their_bodies():
    bodies = [b'{"id": null, "n": 1}', b'{"id": null, "n": 2}', b'{"n": 3}', b"[4]", b"no JSON"]
    assert len({identify("stripe", body, stripe(body)) for body in bodies}) == len(bodies)
