"""Keeps large payloads out of Temporal's history: they go to MongoDB, and the history holds their hash."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Self, cast

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    DataConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)

from loopplan.base import limits
from loopplan.model.runs import UNDO_MARK
from loopplan.store import blobs
from loopplan.store.database import Database

REFERENCE = b"loopplan/reference"
INLINE_BYTES = 64 * limits.KIB
# A local activity's input never enters the history.
INLINE_LOCAL_BYTES = limits.MIB
# A history takes 10,000 signals but only 50 MiB, and signals keep arriving while no worker can continue it as new.
INLINE_SIGNAL_BYTES = 2 * limits.KIB


def json_payload(json: bytes, inline_bytes: int) -> Payload:
    """A payload with its own limit on how large it may be and still stand in the history."""
    return Payload(metadata={"encoding": b"json/plain", "inline": b"%d" % inline_bytes}, data=json)


@dataclasses.dataclass(frozen=True)
class ReferenceCodec(PayloadCodec, WithSerializationContext):
    db: Database
    workflow_id: str = ""
    inline_bytes: int = INLINE_BYTES

    def with_context(self, context: SerializationContext) -> Self:
        inline_bytes = INLINE_LOCAL_BYTES if getattr(context, "is_local", False) else INLINE_BYTES
        return type(self)(self.db, getattr(context, "workflow_id", None) or "", inline_bytes)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._put_away(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._fetch(payload) for payload in payloads]

    async def _put_away(self, payload: Payload) -> Payload:
        if payload.ByteSize() <= int(payload.metadata.get("inline") or self.inline_bytes):
            return payload
        name = await blobs.put(
            self.db, self.workflow_id.partition(UNDO_MARK)[0], payload.SerializeToString(deterministic=True)
        )
        return Payload(metadata={"encoding": REFERENCE}, data=name.encode())

    async def _fetch(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != REFERENCE:
            return payload
        stored = await blobs.get(self.db, payload.data.decode(errors="replace"))
        # Anyone who can signal can send a reference to nothing. Raising here would wedge the run.
        return payload if stored is None else Payload.FromString(stored)


def data_converter(db: Database) -> DataConverter:
    # The SDK would build a converter for each workflow and each call. It has no state but its cache of types.
    shared = cast(type[PayloadConverter], cache(PydanticPayloadConverter))
    return DataConverter(payload_converter_class=shared, payload_codec=ReferenceCodec(db))
