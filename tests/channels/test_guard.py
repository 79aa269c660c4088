"""The guard is tried on its classifier, and on servers of our own on loopback. Nothing else is ever dialled."""

from ipaddress import ip_network

import pytest
from starlette.responses import RedirectResponse

from loopplan.base.errors import ApiError
from loopplan.connectors.http_client import may_dial
from loopplan.connectors.settings import DeliverySettings
from tests.channels.support import asking, attempts, cause, posting, retry, set_bot, set_channels
from tests.support.outside import SECRET
from tests.support.plans import Team

NOT_PUBLIC = """
    127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1
    100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0
    fc00::1 fd00:ec2::254 fec0::1 ff02::1 ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1
    64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 2130706433 0x7f.1 localhost
"""


def test_the_classifier_passes_public_addresses_alone():
    assert [address for address in NOT_PUBLIC.split() if may_dial(address, [])] == []
    public = ["93.184.216.34", "172.32.0.1", "2606:4700::1111", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
    assert [address for address in public if may_dial(address, [])] == public


def test_the_operator_allows_networks(monkeypatch):
    monkeypatch.setenv("LOOPPLAN_ALLOWED_NETWORKS", "10.1.0.0/16, ::1")
    allowed = DeliverySettings.load().allowed_networks
    assert allowed == [ip_network("10.1.0.0/16"), ip_network("::1/128")]
    tried = ["10.1.2.3", "::ffff:10.1.2.3", "::1", "10.2.0.1", "127.0.0.1"]
    assert [may_dial(address, allowed) for address in tried] == [True, True, True, False, False]
    monkeypatch.setenv("LOOPPLAN_ALLOWED_NETWORKS", "everything")
    with pytest.raises(ApiError, match="LOOPPLAN_ALLOWED_NETWORKS"):
        DeliverySettings.load()


def test_by_default_loopback_is_refused_by_address_and_by_name(deploy, receiver):
    team = Team(deploy({"LOOPPLAN_ALLOWED_NETWORKS": ""}).start().new_tenant())
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
        url = receiver.url.replace("127.0.0.1", host)
        set_channels(team, {"webhook": url, "secret": SECRET})
        run = team.start(posting(retry=retry(3)))
        assert cause(team, run)["code"] == "delivery.address_refused"
        assert "LOOPPLAN_ALLOWED_NETWORKS" in cause(team, run)["message"]
        assert attempts(team, run) == [("failed", 1)]
    set_channels(team)
    for way in ("gatewayUrl", "a2aEndpoint"):
        set_bot(team, **{way: receiver.url})
        assert cause(team, team.start(asking()))["code"] == "delivery.address_refused"
    assert not receiver.received


def test_a_redirect_is_not_followed(team, receiver):
    set_channels(team, receiver.hook("moved", RedirectResponse(f"{receiver.url}/new")))
    found = cause(team, team.start(posting(retry=retry(3))))
    assert found["code"] == "delivery.rejected" and "redirect" in found["message"]
    assert list(receiver.received) == ["moved"]
