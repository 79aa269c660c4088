"""Inbound webhooks. A verified delivery becomes one write to the state layer, and triggers take it from there."""

import codecs
import time
from typing import Literal
from urllib.parse import quote

from loopplan.base import jsontext
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Actor, JsonObject, Model
from loopplan.connectors.signatures import Headers, delivery_id
from loopplan.model import event_values
from loopplan.model.connections import Hook
from loopplan.services.container import Services
from loopplan.services.state import writer
from loopplan.store import directory


class Delivered(Model):
    outcome: Literal["stored", "ignored"]
    event_id: str | None = None


def shown(services: Services, tenant: str, hook: Hook) -> JsonObject:
    url = f"{services.settings.public_url.rstrip('/')}/hooks/{quote(tenant)}/{quote(hook.id)}"
    return hook.shown() | {"url": url}


async def receive(services: Services, tenant: str, name: str, headers: Headers, body: bytes) -> Delivered:
    if not (hook := await directory.get(services.db, tenant, Hook, name)):
        raise not_found("hook", name)
    key = delivery_id(hook.verify, services.cipher.decrypt(hook.secret), headers, body, time.time())
    await services.fair_share.wait_turn(tenant)
    try:
        value = jsontext.parse(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        message = f"the body cannot be read as JSON ({error}); set the sender's content type to application/json"
        raise ApiError(422, "request.invalid", message) from None
    if not event_values.hook_accepts(hook.when, value):
        return Delivered(outcome="ignored")
    path = event_values.hook_path(hook.path, value)
    # A signed repeat may differ from the first delivery, as Stripe's do in `pending_webhooks`. A bearer's key is
    # chosen by the user's own code, where a second body under one key is a mistake that must not pass in silence.
    write = writer.Write(path, value, idempotency_key=key, repeats_may_differ=hook.verify != "bearer")
    [receipt] = await writer.write(services, tenant, Actor(type="hook", id=hook.id), [write])
    return Delivered(outcome="stored", event_id=receipt.event_id)
