import html
import re
import secrets
from unittest import mock

import httpx
import pytest

from api.console.visits import COOKIE
from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.cli.stack.daemon import free_port
from loopplan.connectors.oidc import OidcProvider, OidcSettings
from loopplan.services.directory import sign_in
from tests.console.support import Visitor, is_signed_in, text_of
from tests.support.deployment import ok
from tests.support.oidc import oidc_provider


@pytest.fixture(scope="module")
def provider():
    with oidc_provider() as started:
        yield started


@pytest.fixture(scope="module")
def api(provider, deployment):
    started = provider.start_api(deployment)
    yield started
    started.stop()


@pytest.fixture
def email(admin):
    """The address of the member `ana`. Addresses are looked up across tenants, so each test has its own."""
    address = f"kim.{secrets.token_hex(4)}@example.com"
    ok(admin.put("/api/members/ana", json={"email": address}))
    return address


class Person(Visitor):
    def to_provider(self, page="/"):
        """The URL at the provider to which the sign-in page's button leads."""
        [button] = re.findall(r'href="([^"]*/sign-in/oidc[^"]*)"', self.get(page).text)
        return self.get(html.unescape(button), follow_redirects=False).headers["location"]

    def way_back(self, subject, page="/"):
        return self.post(self.to_provider(page), data={"sub": subject}, follow_redirects=False).headers["location"]

    def arrive(self, subject, page="/"):
        return self.get(self.way_back(subject, page))

    def choose(self, choices, tenant):
        return self.post("/sign-in/teams", data=self.hidden(choices.url) | {"tenant": tenant})

    def join(self, subject, tenant, page="/"):
        return self.choose(self.arrive(subject, page), tenant)


def test_a_verified_address_signs_in_and_lands_on_the_page_that_was_asked_for(admin, api, provider, email, deployment):
    subject, page, ana = provider.account(email.upper()), "/runs?status=failed", Person(api.url)
    assert str(ana.join(subject, admin.tenant, page).url) == api.url + page
    assert str(Person(api.url).arrive(subject, page).url) == api.url + page
    caller = deployment.call(lambda services: sign_in.caller_of(services, ana.cookies[COOKIE]))
    assert (caller.actor.id, caller.credential.type, caller.credential.id) == ("ana", "oidc", email.upper())


def test_once_bound_the_account_counts_and_the_address_does_not(admin, api, provider, email):
    subject = provider.account(email)
    Person(api.url).join(subject, admin.tenant)
    assert "signs in with another account" in text_of(Person(api.url).arrive(provider.account(email)))
    provider.account(f"new.{email}", subject)
    ok(admin.put("/api/members/ana", json={}))
    ok(admin.put("/api/members/second-seat", json={"email": f"new.{email}"}))
    assert "ana" in text_of(Person(api.url).arrive(subject, "/inbox"))


def test_an_admin_unlinks_an_account_so_that_the_address_matches_again(admin, api, provider, email):
    first, subject = Person(api.url), provider.account(email)
    first.join(subject, admin.tenant)
    assert f"Linked to the account of {email}" in first.read("/members/ana")
    ok(admin.delete("/api/members/ana/account"))
    assert not is_signed_in(first)
    assert Person(api.url).join(provider.account(email), admin.tenant).url.path == "/inbox"
    assert Person(api.url).arrive(subject).status_code == 403


def test_a_removed_members_account_does_not_open_the_next_member_with_that_id(admin, api, provider, email):
    ana, subject = Person(api.url), provider.account(email)
    ana.join(subject, admin.tenant)
    ok(admin.delete("/api/members/ana"))
    ok(admin.put("/api/members/ana", json={}))
    assert not is_signed_in(ana)
    assert "no member has the address" in text_of(ana.arrive(subject))


def test_another_tenant_that_claims_an_address_only_makes_an_offer(admin, api, provider, email, deployment):
    other, subject, ana = deployment.new_tenant(), provider.account(email), Person(api.url)
    ok(other.put("/api/members/claimed", json={"email": email}))
    choices = ana.arrive(subject)
    assert text_of(choices).count("has added your address") == 2 and not is_signed_in(ana)
    assert "not a member of that team" in text_of(ana.choose(choices, "a-third"))
    assert admin.tenant in text_of(ana.choose(choices, admin.tenant))

    again = Person(api.url)
    choices = again.arrive(subject)
    assert re.search(f"{admin.tenant} As the member ana Continue {other.tenant} .* Join team", text_of(choices))
    assert f"claimed {other.tenant}" in text_of(again.choose(choices, other.tenant))


@pytest.mark.parametrize(
    ("claims", "told", "logged"),
    [
        ({"email_verified": False}, "has not verified", ""),
        ({"email_verified": "false"}, "has not verified", ""),
        ({"email_verified": None}, "has not verified", ""),
        ({"iss": "https://elsewhere.test"}, "reply was refused", "'iss'"),
        ({"aud": "another-client", "azp": "this client"}, "reply was refused", "'aud'"),
        ({"nonce": "of-another-attempt"}, "reply was refused", "'nonce'"),
        ({"exp": 1}, "reply was refused", "expired"),
    ],
    ids=str,
)
def test_a_token_that_does_not_vouch_for_the_address_is_refused(api, provider, email, claims, told, logged):
    person = Person(api.url)
    if "azp" in claims:
        claims = claims | {"azp": httpx.URL(person.to_provider()).params["client_id"]}
    refused = person.arrive(provider.account(email, **claims))
    assert refused.status_code == 403 and told in text_of(refused) and logged in api.log.read_text()
    assert not is_signed_in(person)


def test_an_address_that_is_not_in_the_id_token_is_asked_for(admin, api, provider, email):
    subject, person = provider.account(email, email_verified="true"), Person(api.url)
    with mock.patch("oidc_provider_mock._app.OpenIDCode.generate_user_info", return_value={"sub": subject}):
        assert person.join(subject, admin.tenant).url.path == "/inbox"


def test_an_address_that_only_looks_like_a_members_matches_nobody(api, provider, email):
    lookalike = email.replace("k", "\N{KELVIN SIGN}")
    assert "no member has the address" in text_of(Person(api.url).arrive(provider.account(lookalike)))


def test_the_way_back_works_only_with_its_state_in_its_browser_and_once(api, provider, email):
    ana, other = Person(api.url), Person(api.url)
    back = httpx.URL(ana.way_back(provider.account(email)))
    other.to_provider()
    states = (back.params["state"] + "x", "", "é;")
    for refused in (other.get(back), *(ana.get(back.copy_set_param("state", state)) for state in states)):
        assert refused.status_code == 403 and "begun in another browser" in text_of(refused)
    assert ana.get(back).url.path == "/sign-in/teams"
    assert [ana.get(back).status_code, other.get("/sign-in/teams").status_code] == [403, 403]


def test_two_tabs_sign_in_at_once_each_to_its_own_page(admin, api, provider, email):
    subject, ana = provider.account(email), Person(api.url)
    Person(api.url).join(subject, admin.tenant)
    ways = [ana.way_back(subject, page) for page in ("/runs", "/plans", "/sign-in?next=//elsewhere.test")]
    assert [ana.get(way, follow_redirects=False).headers["location"] for way in ways] == ["/runs", "/plans", "/"]


def test_someone_whom_the_provider_turns_away_is_told_so(api):
    person = Person(api.url)
    back = httpx.URL(person.way_back("anyone")).copy_remove_param("code").copy_set_param("error", "access_denied")
    assert "did not let you in" in text_of(person.get(back))


@pytest.mark.parametrize("fault", ["unavailable", "refused"])
async def test_a_provider_that_is_down_or_names_another_issuer_is_not_used(provider, fault):
    issuer = f"http://127.0.0.1:{free_port()}" if fault == "unavailable" else f"{provider.url}/"
    settings = Settings(mongo_uri="unused", secret=secrets.token_hex())
    oidc = OidcProvider(settings, OidcSettings(oidc_issuer=issuer, oidc_client_id="a", oidc_client_secret="b"))
    with pytest.raises(ApiError) as refused:
        await oidc.begin("/")
    assert refused.value.code == f"sign_in.provider_{fault}"


@pytest.mark.parametrize(
    ("issuer", "problem"), [("https://id.test", "OIDC_CLIENT_SECRET: .*together"), ("http://id.test", "https")]
)
def test_unsound_settings_are_refused(monkeypatch, issuer, problem):
    monkeypatch.setenv("LOOPPLAN_OIDC_ISSUER", issuer)
    monkeypatch.setenv("LOOPPLAN_OIDC_CLIENT_ID", "loopplan")
    with pytest.raises(ApiError, match=problem):
        OidcSettings.load()
