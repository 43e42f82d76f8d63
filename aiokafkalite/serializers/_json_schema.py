"""Makes the JSON Schema that is registered for a type."""

from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# The keywords whose value is a schema or a list of them, and those with a schema for each name.
_SUBSCHEMAS = {
    *("additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if"),
    *("items", "not", "oneOf", "prefixItems", "propertyNames", "then"),
}
_NAMED_SUBSCHEMAS = {"$defs", "patternProperties", "properties"}


def closed_schema(kind: object, adapter: "TypeAdapter[Any] | None") -> dict[str, Any]:
    """Describe what is written, in draft 7, which every registry knows.

    A registry lets an object gain a property only if it allowed no others before.
    """
    made = _written_by_pydantic(adapter) if adapter else msgspec.json.schema(kind)
    return {"$schema": "http://json-schema.org/draft-07/schema#", **_close(_with_root_inline(made))}


def open_schema(kind: object, adapter: "TypeAdapter[Any] | None") -> dict[str, Any]:
    """Return what version 0.1 registered. A subject that holds it would refuse the closed one."""
    made = adapter.json_schema() if adapter else msgspec.json.schema(kind)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_with_root_inline(made)}


def _written_by_pydantic(adapter: "TypeAdapter[Any]") -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class ForRoundTrip(GenerateJsonSchema):
        """With `round_trip`, computed fields are left out, and a `Json` field stays text."""

        def model_fields_schema(self, schema: Any) -> dict[str, Any]:
            return super().model_fields_schema(_without_computed_fields(schema))

        def dataclass_args_schema(self, schema: Any) -> dict[str, Any]:
            return super().dataclass_args_schema(_without_computed_fields(schema))

        def json_schema(self, schema: Any) -> dict[str, Any]:
            return {"type": "string"}

    return adapter.json_schema(mode="serialization", schema_generator=ForRoundTrip)


def _without_computed_fields(schema: Any) -> Any:
    return {**schema, "computed_fields": []}


def _with_root_inline(schema: dict[str, Any]) -> dict[str, Any]:
    """Other clients look for the title at the top, where the generators leave only a `$ref`."""
    if "$ref" not in schema:
        return schema
    definitions, name = dict(schema["$defs"]), schema["$ref"].rpartition("/")[2]
    root = definitions[name]
    if msgspec.json.encode(schema["$ref"]) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else dict(root)


def _close(schema: Any) -> Any:
    """Close each record of a draft 2020-12 schema, and respell what draft 7 has otherwise."""
    if isinstance(schema, list):
        return list(map(_close, schema))
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key in schema.keys() & _SUBSCHEMAS:
        result[key] = _close(schema[key])
    for key in schema.keys() & _NAMED_SUBSCHEMAS:
        result[key] = {name: _close(each) for name, each in schema[key].items()}
    if "properties" in result:
        result.setdefault("additionalProperties", False)
    if "$defs" in result:
        result["definitions"] = result.pop("$defs")
    if "$ref" in result:
        result["$ref"] = _moved(result["$ref"])
    if mapping := result.get("discriminator", {}).get("mapping"):
        mapping = {tag: _moved(target) for tag, target in mapping.items()}
        result["discriminator"] = {**result["discriminator"], "mapping": mapping}
    if "prefixItems" in result:
        if "items" in result:
            result["additionalItems"] = result["items"]
        result["items"] = result.pop("prefixItems")
    return result


def _moved(target: Any) -> Any:
    return (
        target.replace("#/$defs/", "#/definitions/") if isinstance(target, str) else _close(target)
    )
