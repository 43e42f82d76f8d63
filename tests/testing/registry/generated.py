"""Seeded pairs of Avro schemas, the second a small change to the first, in varied spellings."""

import copy
import itertools
import random

PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]


def pairs(count, seed=1):
    generator = random.Random(seed)
    for _ in range(count):
        schemas = _Schemas(generator)
        old = schemas.named("record", 3)
        new = copy.deepcopy(old)
        for _ in range(generator.randint(1, 2)):
            schemas.change(new)
        yield old, new


class _Schemas:
    def __init__(self, generator):
        self._random = generator
        self._numbers = itertools.count()

    def any(self, depth, in_union=False):
        kinds = ["primitive"] * 3 + ["enum", "fixed"]
        if depth:
            kinds += ["record", "array", "map"] + ["union"] * 3 * (not in_union)
        match self._random.choice(kinds):
            case "primitive":
                name = self._random.choice(PRIMITIVES)
                return self._random.choice([name, name, {"type": name}, {"z": 1, "type": name}])
            case "array":
                return {"items": self.any(depth - 1), "type": "array"}
            case "map":
                return {"type": "map", "values": self.any(depth - 1)}
            case "union":
                return self._distinct([self.any(depth - 1, True) for _ in range(3)])
            case kind:
                return self.named(kind, depth)

    def named(self, kind, depth):
        name = f"T{next(self._numbers)}"
        namespace = self._random.choice(["shop", "bank"])
        schema = self._random.choice(
            [{"name": f"{namespace}.{name}"}, {"namespace": namespace, "name": name}]
        )
        schema["type"] = kind
        if kind == "fixed":
            return schema | {"size": self._random.randint(1, 2)}
        if kind == "enum":
            return schema | {"symbols": ["A", "B"]} | self._maybe(default="A")
        fields = [self._field(depth - 1) for _ in range(self._random.randint(1, 3))]
        if self._random.random() < 0.3:
            fields.append({"name": "next", "type": ["null", f"{namespace}.{name}"]})
        return schema | {"fields": fields} | self._maybe(doc="é")

    def change(self, schema):
        """Alter one field of one record in `schema`, or the type in that field."""
        holder = self._random.choice(list(_records(schema)))
        fields = holder["fields"]
        if not fields or self._random.random() < 0.15:
            fields.append(self._field(1))
            return
        field = self._random.choice(fields)
        match self._random.randrange(6):
            case 0:
                fields.remove(field)
            case 1:
                field |= self._maybe(aliases=[field["name"]])
                field["name"] = f"f{next(self._numbers)}"
            case _:
                field["type"] = self._changed(field["type"])
                field.pop("default", None)

    def _changed(self, type):
        if isinstance(type, list):
            first = [self._changed(type[0])] if self._random.random() < 0.6 else []
            return self._distinct([*first, *type[1:], self.any(0)][: self._random.randint(1, 4)])
        if self._random.random() < 0.2:
            return self._distinct([self.any(0), type])
        kind = _kind(type)
        if key := {"array": "items", "map": "values"}.get(kind):
            return type | {key: self._changed(type[key])}
        if kind not in ("record", "enum", "fixed"):
            return self._random.choice(PRIMITIVES[2:])
        if kind == "record" and any(field["name"] == "next" for field in type["fields"]):
            return type  # It uses its own name.
        old_name = _name(type)
        changes = [
            {"name": f"other.{old_name.rpartition('.')[2]}"},
            {"name": f"T{next(self._numbers)}"} | self._maybe(aliases=[old_name]),
        ]
        changes += [{"size": 2}] * (kind == "fixed")
        changes += [{"symbols": ["A"]}, {"symbols": ["C", "B", "A"]}] * (kind == "enum")
        return type | self._random.choice(changes)

    def _field(self, depth):
        name = f"f{next(self._numbers)}"
        if self._random.random() < 0.3:
            return {"default": 1, "type": self._random.choice(["int", "long"]), "name": name}
        return {"name": name, "type": self.any(depth)} | self._maybe(order="ascending")

    def _distinct(self, types):
        flat = [each for type in types for each in (type if isinstance(type, list) else [type])]
        return list({_name(type): type for type in flat}.values())

    def _maybe(self, **keys):
        return keys if self._random.random() < 0.5 else {}


def _kind(type):
    return type if isinstance(type, str) else type["type"]


def _name(type):
    if isinstance(type, str) or "name" not in type:
        return _kind(type)
    is_full = "." in type["name"] or "namespace" not in type
    return type["name"] if is_full else f"{type['namespace']}.{type['name']}"


def _records(node):
    if isinstance(node, dict) and node.get("type") == "record":
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _records(child)
