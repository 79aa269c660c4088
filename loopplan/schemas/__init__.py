"""Users' JSON Schemas: checked when they are written, bounded in cost, and never a reason to fetch anything."""

from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from loopplan.base.shapes import JsonObject, is_stored
from loopplan.schemas.budget import Unusable


def problems(schema: JsonObject, value: Any) -> str | None:
    """How a value breaks a schema, in a few sentences, or None if it conforms.

    No value conforms to a stored schema that this release cannot use. A `$ref` that leads nowhere raises ValueError.
    """
    # Imported here, so that commands which meet no schema start without jsonschema.
    from loopplan.schemas.compiler import compiled

    try:
        return compiled(schema).problems(value)
    except Unusable as error:
        return f"the schema cannot be used until an admin corrects it: {error}"


def _checked(schema: JsonObject, info: ValidationInfo) -> JsonObject:
    if not is_stored(info):
        from loopplan.schemas.compiler import compiled

        compiled(schema)
    return schema


JsonSchema = Annotated[JsonObject, AfterValidator(_checked)]
