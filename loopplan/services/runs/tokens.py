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
from loopplan.model.runs import StepRecord
from loopplan.model.verdict import hash_token

TOKEN_PREFIX = "st_"


def mint(settings: Settings, tenant: str, run_id: str, step_id: str, actor: Actor) -> str:
    subject = jsontext.dumps(["step", tenant, run_id, step_id, str(actor)]).encode()
    mac = hmac.digest(settings.secret.get_secret_value().encode(), subject, "sha256")
    return TOKEN_PREFIX + base64.urlsafe_b64encode(mac).decode().rstrip("=")


def mint_spare() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def token_of(settings: Settings, step: StepRecord) -> str:
    assert step.actor and step.spare_token, "only a step that takes an answer has a token"
    token = mint(settings, step.tenant, step.run_id, step.step_id, step.actor)
    return token if hash_token(token) == step.token_hash else step.spare_token


def is_bearer(settings: Settings, step: StepRecord, token: str) -> bool:
    """Whether the token is one that the step's actor has been shown."""
    return step.actor is not None and hash_token(token) in (step.token_hash, hash_token(token_of(settings, step)))
