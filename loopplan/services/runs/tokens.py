"""Step tokens. Temporal cannot say who sent a signal, so the token in it does.

A token is a MAC of tenant, run, step and actor, so it is stored nowhere and a copy of the database cannot call back.
Each step also has a random spare, which is stored, and is given out only once the secret has changed.
"""

import base64
import hmac
import secrets

from loopplan.base import jsontext
from loopplan.base.settings import Settings
from loopplan.base.shapes import Actor
from loopplan.model.access import Credential
from loopplan.model.messages import MigrateSignal, ReassignSignal
from loopplan.model.runs import StepRecord
from loopplan.model.verdict import DELEGATE_TOKEN_PREFIX, hash_token

TOKEN_PREFIX = "st_"


def _mac(settings: Settings, *subject: object) -> str:
    mac = hmac.digest(settings.secret.get_secret_value().encode(), jsontext.dumps(subject).encode(), "sha256")
    return base64.urlsafe_b64encode(mac).decode().rstrip("=")


def mint(settings: Settings, tenant: str, run_id: str, step_id: str, actor: Actor, seat: int = 0) -> str:
    """A member who is given an approval for a second time has another seat, and so another token."""
    return TOKEN_PREFIX + _mac(settings, "step", tenant, run_id, step_id, str(actor), *([seat] if seat else []))


def mint_spare() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def token_of(settings: Settings, step: StepRecord) -> str:
    assert step.actor and step.spare_token, "only a step that takes an answer has a token"
    token = mint(settings, step.tenant, step.run_id, step.subject, step.actor)
    return token if hash_token(token) == step.token_hash else step.spare_token


def is_bearer(settings: Settings, step: StepRecord, token: str) -> bool:
    """Whether the token is one that the step's actor has been shown."""
    return (
        step.spare_token is not None
        and not step.seats
        and hash_token(token) in (step.token_hash, hash_token(token_of(settings, step)))
    )


def token_of_voter(settings: Settings, step: StepRecord, member: Actor, seat: int) -> str:
    """The token with which a member decides for a seat: the seat's own, or one that names them as a delegate."""
    if step.seats[seat].holder != member.id:
        return token_of_delegate(settings, step, member.id, seat)
    token = mint(settings, step.tenant, step.run_id, step.subject, member, seat)
    return token if hash_token(token) in step.seats[seat].token_hashes else step.seat_spares[seat]


def token_of_delegate(settings: Settings, step: StepRecord, member: str, seat: int) -> str:
    """It proves only who they are. Whether they are still the delegate is looked up when they decide."""
    mac = _mac(settings, "delegate", step.run_id, step.subject, member, seat)
    return f"{DELEGATE_TOKEN_PREFIX}{mac}.{seat}.{member}"


def is_of_delegate(settings: Settings, step: StepRecord, token_hash: str, member: str, seat: int) -> bool:
    return token_hash == hash_token(token_of_delegate(settings, step, member, seat))


def token_of_reassignment(settings: Settings, step: StepRecord, signal: ReassignSignal) -> str:
    return _mac(settings, "reassign", step.run_id, step.revision, signal.model_dump(exclude={"token", "sent_at"}))


def token_of_migration(settings: Settings, run_id: str, signal: MigrateSignal) -> str:
    return _mac(settings, "migrate", run_id, signal.model_dump(exclude={"token"}))


def sign_credential(settings: Settings, run_id: str, step_id: str, actor: Actor, credential: Credential | None) -> str:
    text = credential.model_dump_json(exclude_none=True) if credential else ""
    return f"{_mac(settings, 'credential', run_id, step_id, str(actor), text)}{text}"


def read_credential(settings: Settings, run_id: str, step_id: str, actor: Actor, signed: str | None) -> Credential:
    """What the API said of a signal's sender. Anyone else who sends a signal has shown only the step's token."""
    mac, brace, rest = (signed or "").partition("{")
    is_ours = brace and hash_token(mac) == hash_token(
        _mac(settings, "credential", run_id, step_id, str(actor), brace + rest)
    )
    return Credential.from_stored(brace + rest) if is_ours else Credential(type="token")
