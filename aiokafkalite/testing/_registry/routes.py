"""The REST API: one function for each method and path."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from aiokafkalite.testing._registry.compatibility import LEVELS
from aiokafkalite.testing._registry.messages import RegistryRequest, Reply
from aiokafkalite.testing._registry.refusal import Code, RegistryRefusal
from aiokafkalite.testing._registry.schemas import SCHEMA_TYPES, Reference, Schema, invalid
from aiokafkalite.testing._registry.store import DEFAULT_CONTEXT, LATEST, Store, Subject, Version

_T = TypeVar("_T")
_MEDIA_TYPES = (
    "application/vnd.schemaregistry.v1+json",
    "application/vnd.schemaregistry+json",
    "application/json",
    "application/octet-stream",
)
_ANY_CONTEXT = ":*:"


class _SchemaBody(msgspec.Struct, rename="camel"):
    schema: str | None = None
    schema_type: str | None = None
    references: list[Reference] | None = None
    id: int | None = None
    metadata: Any = None
    rule_set: Any = None


@dataclass(frozen=True)
class _Call:
    store: Store
    request: RegistryRequest
    context: str
    parameters: dict[str, str]

    @property
    def subject(self) -> Subject:
        """The one in the path, else the one in the query, else the whole context."""
        text = self.parameters.get("subject") or self.request.query.get("subject", "")
        return Subject.parse(text, self.context)

    @property
    def number(self) -> int:
        text = self.parameters["version"]
        if text.lower() in ("latest", "-1"):
            return LATEST
        if re.fullmatch("[0-9]{1,10}", text) and 0 < int(text) < 2**31:
            return int(text)
        raise RegistryRefusal(
            Code.INVALID_VERSION, f'The version {text!r} is neither from 1 to 2^31-1 nor "latest".'
        )

    def flag(self, name: str) -> bool:
        return self.request.query.get(name, "").lower() == "true"

    def page(self, items: Iterable[_T]) -> list[_T]:
        offset = max(_integer(self.request.query.get("offset", "0")), 0)
        limit = _integer(self.request.query.get("limit", "-1"))
        return list(items)[offset : offset + limit if limit > 0 else None]

    def body(self, shape: type[_T]) -> _T:
        media_type = self.request.headers.get("content-type", _MEDIA_TYPES[0])
        if media_type.partition(";")[0].strip().lower() not in _MEDIA_TYPES:
            raise RegistryRefusal(
                Code.UNSUPPORTED_MEDIA_TYPE, f"Send the body as {_MEDIA_TYPES[0]}."
            )
        try:
            return msgspec.json.decode(self.request.body or b"null", type=shape)
        except msgspec.ValidationError as error:
            raise RegistryRefusal(Code.UNPROCESSABLE, f"The body is not valid: {error}") from None
        except ValueError as error:
            raise RegistryRefusal(Code.BAD_REQUEST, f"The body is not JSON: {error}") from None

    def schema_arguments(self) -> tuple[Subject, str, str, list[Reference], bool]:
        body = self.body(_SchemaBody)
        if body.metadata or body.rule_set:
            raise _left_out("metadata and rule sets")
        type, references = body.schema_type or "AVRO", body.references or []
        return self.subject, type, body.schema or "", references, self.flag("normalize")

    def version(self) -> Version:
        return self.store.version(self.subject, self.number, self.flag("deleted"))

    def holders(self) -> list[Version]:
        """The versions that hold the schema whose id is in the path."""
        return self.store.with_id(_integer(self.parameters["id"]), self.subject)

    def listed(self, versions: Iterable[Version]) -> list[Version]:
        """Those of `versions` that the query's flags about deletion let through."""
        if self.flag("deletedOnly"):
            return [version for version in versions if version.is_deleted]
        return [version for version in versions if self.flag("deleted") or not version.is_deleted]

    def with_prefix(self) -> list[Version]:
        everywhere = _ANY_CONTEXT if self.context == DEFAULT_CONTEXT else ""
        text = self.request.query.get("subjectPrefix", everywhere)
        prefix = Subject.parse(text.removeprefix(_ANY_CONTEXT), self.context)
        versions = (
            version
            for version in self.store.all_versions(deleted=True)
            if version.subject.name.startswith(prefix.name)
            and (text.startswith(_ANY_CONTEXT) or version.subject.context == prefix.context)
        )
        return sorted(self.listed(versions), key=lambda version: str(version.subject))


def answer(store: Store, request: RegistryRequest, base_path: str) -> Reply:
    """Apply a request."""
    try:
        result = _route(store, request, base_path)
    except RegistryRefusal as refusal:
        return Reply.of(refusal)
    except RecursionError:
        return Reply.of(invalid("it is nested too deeply"))
    # A string is a schema's own text, which is sent bare.
    text = result if isinstance(result, str) else json.dumps(result)
    return Reply(200, text.encode(errors="backslashreplace"))


def _route(store: Store, request: RegistryRequest, base_path: str) -> object:
    methods = []
    if found := re.fullmatch(f"{re.escape(base_path)}(?:/contexts/([^/]+))?(/.*)?", request.path):
        context = "." + unquote(found[1] or "").strip(":").removeprefix(".")
        for route, handle in _ROUTES.items():
            method, template = route.split()
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template.rstrip("/"))
            if match := re.fullmatch(f"{pattern}/?", found[2] or ""):
                if method == request.method:
                    parameters = {name: unquote(text) for name, text in match.groupdict().items()}
                    return handle(_Call(store, request, context, parameters))
                methods.append(method)
    if methods:
        raise RegistryRefusal(Code.METHOD_NOT_ALLOWED, f"This path takes {', '.join(methods)}.")
    raise RegistryRefusal(Code.NOT_FOUND, "The embedded registry has no such path.")


def _register(call: _Call) -> object:
    if (id := call.body(_SchemaBody).id) is not None and id >= 0:
        raise RegistryRefusal(
            Code.OPERATION_NOT_PERMITTED, "Choosing an id needs the IMPORT mode, which is left out."
        )
    schema = call.store.parse(*call.schema_arguments())
    return _describe(call.store.register(call.subject, schema))


def _lookup(call: _Call) -> object:
    return _describe(call.store.lookup(*call.schema_arguments(), call.flag("deleted")))


def _check(call: _Call) -> object:
    number = call.number if "version" in call.parameters else None
    try:
        schema = call.store.parse(*call.schema_arguments())
    except RegistryRefusal as refusal:
        if refusal.code != Code.INVALID_SCHEMA or not call.flag("verbose"):
            raise
        problems = [refusal.message]
    else:
        problems = call.store.problems(call.subject, schema, number)
    return {"is_compatible": not problems} | (
        {"messages": problems} if call.flag("verbose") else {}
    )


def _subjects(call: _Call) -> object:
    subjects = dict.fromkeys(version.subject for version in call.with_prefix())
    if call.flag("deletedOnly"):
        for version in call.store.all_versions(deleted=False):
            subjects.pop(version.subject, None)
    return call.page(map(str, subjects))


def _versions(call: _Call) -> object:
    versions = call.store.versions(call.subject, call.flag("deleted") or call.flag("deletedOnly"))
    return call.page(version.number for version in call.listed(versions))


def _referrers(call: _Call) -> object:
    referrers = call.store.referrers(call.version(), call.flag("deleted"))
    return call.page(sorted({version.id for version in referrers}))


def _schemas(call: _Call) -> object:
    versions = call.with_prefix()
    if call.flag("latestOnly"):
        versions = list({version.subject: version for version in versions}.values())
    return call.page(map(_describe, versions))


def _by_id(call: _Call) -> object:
    version = call.holders()[0]
    return _describe(version) if "subject" in call.request.query else _show(version.schema)


def _by_guid(call: _Call) -> object:
    guid = call.parameters["guid"]
    for version in call.store.all_versions(deleted=True):
        if version.schema.guid == guid:
            return _show(version.schema)
    raise RegistryRefusal(Code.SCHEMA_NOT_FOUND, f"Schema {guid} not found")


def _subjects_of_id(call: _Call) -> object:
    return call.page(dict.fromkeys(str(each.subject) for each in call.listed(call.holders())))


def _versions_of_id(call: _Call) -> object:
    holders = call.listed(call.holders())
    return call.page({"subject": str(each.subject), "version": each.number} for each in holders)


def _delete_subject(call: _Call) -> object:
    return call.store.delete_subject(call.subject, call.flag("permanent"))


def _delete_version(call: _Call) -> object:
    return call.store.delete_version(call.subject, call.number, call.flag("permanent"))


def _config(call: _Call) -> object:
    if call.flag("defaultToGlobal"):
        return call.store.config_in_scope(call.subject)
    if config := call.store.config(call.subject):
        return config
    raise RegistryRefusal(
        Code.COMPATIBILITY_NOT_CONFIGURED,
        f"Subject '{call.subject}' has no compatibility level of its own.",
    )


def _configure(call: _Call) -> object:
    given = {key: value for key, value in call.body(dict[str, Any]).items() if value is not None}
    changes: dict[str, Any] = {}
    for key, value in given.items():
        if key == "compatibility":
            changes["compatibilityLevel"] = str(value).upper()
            if str(value).upper() not in LEVELS:
                raise RegistryRefusal(
                    Code.INVALID_COMPATIBILITY_LEVEL,
                    f"The compatibility level must be one of {', '.join(LEVELS)}.",
                )
        elif key == "normalize":
            changes[key] = str(value).lower() == "true"
        else:
            raise _left_out(f"the setting {key!r}")
    call.store.configure(call.subject, changes)
    return given


def _delete_config(call: _Call) -> object:
    config = call.store.config(call.subject)
    if config is None:
        raise RegistryRefusal(Code.SUBJECT_NOT_FOUND, f"Subject '{call.subject}' not found.")
    call.store.delete_config(call.subject)
    return config


def _show(schema: Schema) -> dict[str, Any]:
    shown: dict[str, Any] = {"guid": schema.guid, "schemaType": schema.type, "schema": schema.text}
    if schema.references:
        shown["references"] = msgspec.to_builtins(schema.references)
    return shown


def _describe(version: Version) -> dict[str, Any]:
    place = {"subject": str(version.subject), "version": version.number, "id": version.id}
    return place | _show(version.schema)


def _integer(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,10}", text):
        # This is how Confluent's web framework treats a parameter of the wrong type.
        raise RegistryRefusal(Code.NOT_FOUND, f"{text!r} is not a number.")
    return int(text)


def _left_out(what: str) -> RegistryRefusal:
    return RegistryRefusal(Code.UNPROCESSABLE, f"The embedded registry leaves out {what}.")


_ROUTES: dict[str, Callable[[_Call], object]] = {
    "GET /": lambda call: {},
    "GET /contexts": lambda call: call.page(call.store.contexts()),
    "GET /schemas": _schemas,
    "GET /schemas/types": lambda call: SCHEMA_TYPES,
    "GET /schemas/ids/{id}": _by_id,
    "GET /schemas/ids/{id}/schema": lambda call: call.holders()[0].schema.text,
    "GET /schemas/ids/{id}/subjects": _subjects_of_id,
    "GET /schemas/ids/{id}/versions": _versions_of_id,
    "GET /schemas/guids/{guid}": _by_guid,
    "GET /subjects": _subjects,
    "POST /subjects/{subject}": _lookup,
    "DELETE /subjects/{subject}": _delete_subject,
    "GET /subjects/{subject}/versions": _versions,
    "POST /subjects/{subject}/versions": _register,
    "GET /subjects/{subject}/versions/{version}": lambda call: _describe(call.version()),
    "DELETE /subjects/{subject}/versions/{version}": _delete_version,
    "GET /subjects/{subject}/versions/{version}/schema": lambda call: call.version().schema.text,
    "GET /subjects/{subject}/versions/{version}/referencedby": _referrers,
    "POST /compatibility/subjects/{subject}/versions": _check,
    "POST /compatibility/subjects/{subject}/versions/{version}": _check,
    "GET /config": _config,
    "PUT /config": _configure,
    "DELETE /config": _delete_config,
    "GET /config/{subject}": _config,
    "PUT /config/{subject}": _configure,
    "DELETE /config/{subject}": _delete_config,
}
