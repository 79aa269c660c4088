"""The ways in which an operator's MongoDB and Temporal may differ from the development ones."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from temporalio.service import RPCError

from api.routes.monitoring import ready
from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.services.startup import connect
from loopplan.store.schema import open_database

SERVER_NAME = "temporal.test"


def issue(folder, name, issuer=None):
    """Write NAME.pem and NAME.key. With no issuer, it is a certificate authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = issuer or (subject, key)
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(signer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted))
    return subject, key


@pytest.fixture
def tls(tmp_path, services, monkeypatch):
    """Sets the environment for mutual TLS with a private authority, and gives a function that changes one setting."""
    authority = issue(tmp_path, "ca")
    issue(tmp_path, "server", authority)
    issue(tmp_path, "client", authority)
    issue(tmp_path, "stranger")

    def use(setting, file):
        monkeypatch.setenv(f"LOOPPLAN_TEMPORAL_TLS_{setting}_FILE", str(tmp_path / file) if file else "")

    monkeypatch.setenv("LOOPPLAN_MONGO_URI", services.mongo_uri("connections"))
    monkeypatch.setenv("LOOPPLAN_SECRET", "s" * 16)
    monkeypatch.setenv("LOOPPLAN_TEMPORAL_TLS_SERVER_NAME", SERVER_NAME)
    for setting, file in {"CA": "ca.pem", "CERT": "client.pem", "KEY": "client.key"}.items():
        use(setting, file)
    return use


@pytest.fixture
async def proxy(tls, tmp_path, services, monkeypatch):
    """Stands in front of Temporal, ends TLS, and admits only clients that the private authority has signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.load_verify_locations(tmp_path / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        from_temporal, to_temporal = await asyncio.open_connection(*services.temporal_address.split(":"))
        await asyncio.gather(copy(reader, to_temporal), copy(from_temporal, writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    monkeypatch.setenv("LOOPPLAN_TEMPORAL_ADDRESS", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    yield
    server.close()


async def test_temporal_is_reached_with_a_client_certificate_and_a_private_authority(proxy):
    async with connect(Settings.load(), wait_for_temporal=False) as platform:
        assert await ready(platform) == {"status": "ok"}


@pytest.mark.parametrize(
    "changes", [{"CERT": None, "KEY": None}, {"CA": "stranger.pem"}], ids=["no-client", "other-ca"]
)
async def test_temporal_is_not_reached_unless_each_side_trusts_the_other(proxy, tls, changes):
    for setting, file in changes.items():
        tls(setting, file)
    async with connect(Settings.load(), wait_for_temporal=False) as platform:
        with pytest.raises(RPCError):
            await ready(platform)


@pytest.mark.parametrize(
    ("setting", "file"), [("CA", "absent.pem"), ("CA", "ca.key"), ("KEY", None), ("KEY", "server.key"), ("CERT", None)]
)
def test_an_unusable_tls_file_is_refused_at_start_with_its_setting_named(tls, setting, file):
    tls(setting, file)
    with pytest.raises(ApiError, match=f"LOOPPLAN_TEMPORAL_TLS_{setting}_FILE"):
        Settings.load()


def test_a_process_whose_namespace_does_not_exist_is_not_ready(deploy):
    api = deploy({"LOOPPLAN_TEMPORAL_NAMESPACE": "absent"}).start_api()
    assert [httpx.get(api.url + path).status_code for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize("option", ["secondaryPreferred", "secondary&maxStalenessSeconds=120&readPreferenceTags=dc:a"])
async def test_a_read_preference_in_the_address_breaks_no_transaction(services, option):
    async with open_database(f"{services.mongo_uri('connections')}&readPreference={option}") as db:
        assert await db.transact(lambda tx: db["meta"].find_one({"_id": "format"}, session=tx.session))
