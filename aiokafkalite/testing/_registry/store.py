"""Subjects, their versions and their settings. Each context numbers its schemas by itself."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec

from aiokafkalite.testing._registry import compatibility, schemas
from aiokafkalite.testing._registry.refusal import Code, RegistryRefusal
from aiokafkalite.testing._registry.schemas import Reference, Schema

DEFAULT_CONTEXT = "."
LATEST = -1


class Subject(NamedTuple):
    """With an empty name, it stands for its whole context."""

    context: str = DEFAULT_CONTEXT
    name: str = ""

    @classmethod
    def parse(cls, text: str, context: str = DEFAULT_CONTEXT) -> Self:
        """Read `:.context:name`, or a bare name that lies in `context`."""
        if not text.startswith(":."):
            return cls(context, text)
        context, _, name = text[1:].partition(":")
        return cls(context, name)

    def __str__(self) -> str:
        return self.name if self.context == DEFAULT_CONTEXT else f":{self.context}:{self.name}"


_EVERY_CONTEXT = Subject(".__GLOBAL")


@dataclass(eq=False)
class Version:
    subject: Subject
    number: int
    id: int
    schema: Schema
    is_deleted: bool = False


class Store:
    def __init__(self, default_level: str) -> None:
        self._default_config = {"compatibilityLevel": default_level}
        self._configs: dict[Subject, dict[str, Any]] = {}
        self._subjects: dict[Subject, dict[int, Version]] = {}
        self._last_ids = Counter({DEFAULT_CONTEXT: 0})

    def contexts(self) -> list[str]:
        return sorted(self._last_ids)

    def all_versions(self, deleted: bool) -> Iterator[Version]:
        for subject in self._subjects:
            yield from self._versions(subject, deleted)

    def versions(self, subject: Subject, deleted: bool) -> list[Version]:
        """Return a subject's versions in ascending order, and refuse one that has none."""
        if versions := self._versions(subject, deleted):
            return versions
        raise RegistryRefusal(Code.SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")

    def version(self, subject: Subject, number: int, deleted: bool) -> Version:
        for candidate in self._in_any_context(subject):
            if found := self._version(candidate, number, deleted):
                return found
        self.versions(subject, deleted)
        raise _no_version(number)

    def with_id(self, id: int, subject: Subject) -> list[Version]:
        """Return the versions that hold a schema, those of `subject` first."""
        holders = [version for version in self.all_versions(True) if version.id == id]
        contexts = [
            candidate.context
            for candidate in (self._in_any_context(subject) if subject.name else ())
            if any(version.subject == candidate for version in holders)
        ]
        # Only a subject that names both a context and itself must hold the schema.
        if subject.context == DEFAULT_CONTEXT or not subject.name:
            contexts.append(subject.context)
        if found := [version for version in holders if version.subject.context in contexts[:1]]:
            return sorted(found, key=lambda version: version.subject.name != subject.name)
        raise RegistryRefusal(Code.SCHEMA_NOT_FOUND, f"Schema {id} not found")

    def parse(
        self,
        subject: Subject,
        type: str,
        text: str,
        references: Sequence[Reference],
        normalize: bool,
        deleted: bool = False,
    ) -> Schema:
        """Parse a schema for `subject`. With `deleted`, it may refer to soft-deleted versions."""
        resolved = []
        for reference in references:
            target = Subject.parse(reference.subject, subject.context)
            found = self._version(target, reference.version, deleted)
            if found is None:
                raise schemas.invalid(
                    f"it refers to version {reference.version} of '{target}', which does not exist"
                )
            resolved.append(
                (msgspec.structs.replace(reference, version=found.number), found.schema)
            )
        normalize = normalize or self.config_in_scope(subject).get("normalize", False)
        return schemas.parse(type, text, resolved, normalize)

    def register(self, subject: Subject, schema: Schema) -> Version:
        is_reserved = subject.name in ("", "__GLOBAL", "__EMPTY")
        if is_reserved or re.search(r"[\x00-\x1f\x7f-\x9f]", str(subject)):
            raise RegistryRefusal(Code.INVALID_SUBJECT, f"{str(subject)!r} is no valid subject.")
        if existing := self._holding(subject, schema, deleted=False):
            return existing
        if problems := self.problems(subject, schema):
            raise RegistryRefusal(
                Code.INCOMPATIBLE_SCHEMA,
                f'Schema being registered is incompatible with an earlier schema for subject "'
                f'{subject}" under {self._level(subject)}. {". ".join(problems)}.',
            )
        versions = self._subjects.setdefault(subject, {})
        added = Version(subject, max(versions, default=0) + 1, self._id(subject, schema), schema)
        # A soft-deleted version of the same schema gives way, unless a schema refers to it.
        for old in list(versions.values()):
            if old.id == added.id and not self.referrers(old, deleted=True):
                del versions[old.number]
        versions[added.number] = added
        return added

    def lookup(
        self,
        subject: Subject,
        type: str,
        text: str,
        references: Sequence[Reference],
        normalize: bool,
        deleted: bool,
    ) -> Version:
        for candidate in self._in_any_context(subject):
            try:
                schema = self.parse(candidate, type, text, references, normalize, deleted=True)
            except RegistryRefusal:
                if candidate == subject:
                    raise
                continue  # Its references need not exist in another context.
            if found := self._holding(candidate, schema, deleted):
                return found
        self.versions(subject, deleted)
        raise RegistryRefusal(Code.SCHEMA_NOT_FOUND, "Schema not found")

    def problems(self, subject: Subject, schema: Schema, number: int | None = None) -> list[str]:
        """Check `schema` against one version, or against those that the subject's level names."""
        earlier = self._versions(subject, deleted=False)
        if number == LATEST:
            earlier = earlier[-1:]
        elif number is not None:
            earlier = [version for version in earlier if version.number == number]
            if not earlier:
                raise _no_version(number)
        by_number = {version.number: version.schema for version in earlier}
        return compatibility.problems(self._level(subject), schema, by_number)

    def referrers(self, target: Version, deleted: bool) -> list[Version]:
        return [
            version
            for version in self.all_versions(deleted)
            if any(
                reference.version == target.number
                and Subject.parse(reference.subject, version.subject.context) == target.subject
                for reference in version.schema.references
            )
        ]

    def delete_version(self, subject: Subject, number: int, permanent: bool) -> int:
        self.versions(subject, deleted=True)
        version = self._version(subject, number, deleted=True)
        if version is None:
            raise _no_version(number)
        what = f"Subject '{subject}' Version {version.number}"
        codes = Code.VERSION_SOFT_DELETED, Code.VERSION_NOT_SOFT_DELETED
        self._delete(subject, [version], permanent, what, codes)
        return version.number

    def delete_subject(self, subject: Subject, permanent: bool) -> list[int]:
        versions = self.versions(subject, deleted=True)
        if not permanent:
            versions = self._versions(subject, deleted=False) or versions
        codes = Code.SUBJECT_SOFT_DELETED, Code.SUBJECT_NOT_SOFT_DELETED
        self._delete(subject, versions, permanent, f"Subject '{subject}'", codes)
        return [version.number for version in versions]

    def config(self, subject: Subject) -> dict[str, Any] | None:
        """Return the settings of `subject` itself. The default context always has some."""
        if subject in self._configs or subject in (Subject(), _EVERY_CONTEXT):
            return self._default_config | self._configs.get(subject, {})
        return None

    def config_in_scope(self, subject: Subject) -> dict[str, Any]:
        """Return the nearest settings. Those of the default context do not reach into others."""
        scopes = subject, Subject(subject.context), _EVERY_CONTEXT
        nearest = next((self._configs[scope] for scope in scopes if scope in self._configs), {})
        inherited = self._configs.get(Subject(), {}) if subject in self._configs else {}
        return inherited | self._default_config | nearest

    def configure(self, subject: Subject, changes: dict[str, Any]) -> None:
        self._configs.setdefault(subject, {}).update(changes)

    def delete_config(self, subject: Subject) -> None:
        self._configs.pop(subject, None)

    def _delete(
        self,
        subject: Subject,
        versions: list[Version],
        permanent: bool,
        what: str,
        codes: tuple[Code, Code],
    ) -> None:
        already_deleted, not_yet_deleted = codes
        if not permanent and all(version.is_deleted for version in versions):
            raise RegistryRefusal(
                already_deleted,
                f"{what} was soft deleted. Set permanent=true to delete it for good.",
            )
        for version in versions:
            for referrer in self.referrers(version, deleted=permanent):
                if referrer not in versions:
                    raise RegistryRefusal(
                        Code.REFERENCE_EXISTS,
                        f"Version {referrer.number} of '{referrer.subject}' refers to version "
                        f"{version.number} of '{subject}'. Delete that one first.",
                    )
        if permanent and not all(version.is_deleted for version in versions):
            raise RegistryRefusal(
                not_yet_deleted, f"{what} must be soft deleted before it is deleted permanently."
            )
        for version in versions:
            version.is_deleted = True
            if permanent:
                del self._subjects[subject][version.number]
        if not self._subjects[subject]:
            del self._subjects[subject]
            self.delete_config(subject)

    def _id(self, subject: Subject, schema: Schema) -> int:
        for version in self.all_versions(deleted=True):
            if version.subject.context == subject.context and version.schema == schema:
                return version.id
        self._last_ids[subject.context] += 1
        return self._last_ids[subject.context]

    def _level(self, subject: Subject) -> str:
        return str(self.config_in_scope(subject)["compatibilityLevel"])

    def _in_any_context(self, subject: Subject) -> list[Subject]:
        """Confluent tries a bare subject in every context, the default one first."""
        if subject.context != DEFAULT_CONTEXT:
            return [subject]
        return [Subject(context, subject.name) for context in self.contexts()]

    def _versions(self, subject: Subject, deleted: bool) -> list[Version]:
        versions = self._subjects.get(subject, {}).values()
        return [version for version in versions if deleted or not version.is_deleted]

    def _version(self, subject: Subject, number: int, deleted: bool) -> Version | None:
        # The latest version is never a deleted one.
        versions = reversed(self._versions(subject, deleted and number != LATEST))
        return next((version for version in versions if number in (LATEST, version.number)), None)

    def _holding(self, subject: Subject, schema: Schema, deleted: bool) -> Version | None:
        versions = reversed(self._versions(subject, deleted))
        return next((version for version in versions if version.schema == schema), None)


def _no_version(number: int) -> RegistryRefusal:
    return RegistryRefusal(Code.VERSION_NOT_FOUND, f"Version {number} not found.")
