"""Random schemas, values for them (as the trees of `java.py`), and later versions of them."""

import copy
import itertools
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
# Those that fastavro knows too, and so confluent-kafka.
COMMON_LOGICAL = [
    {"type": "int", "logicalType": "date"},
    {"type": "int", "logicalType": "time-millis"},
    {"type": "long", "logicalType": "time-micros"},
    {"type": "long", "logicalType": "timestamp-millis"},
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "long", "logicalType": "local-timestamp-millis"},
    {"type": "long", "logicalType": "local-timestamp-micros"},
    {"type": "string", "logicalType": "uuid"},
    {"type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 3},
    {"type": "fixed", "size": 5, "logicalType": "decimal", "precision": 11, "scale": 2},
]
LOGICAL = [
    *COMMON_LOGICAL,
    {"type": "fixed", "size": 16, "logicalType": "uuid"},
    {"type": "fixed", "size": 12, "logicalType": "duration"},
    {"type": "bytes", "logicalType": "big-decimal"},
    {"type": "long", "logicalType": "timestamp-nanos"},
    {"type": "long", "logicalType": "local-timestamp-nanos"},
]
EPOCH = datetime(1970, 1, 1)


def definitions(schema):
    """Return the named types by name. Generated schemas spell each name in full."""
    if isinstance(schema, str):
        return {}
    if isinstance(schema, list):
        return {name: each for branch in schema for name, each in definitions(branch).items()}
    inner = [field["type"] for field in schema.get("fields", ())]
    inner += [schema[key] for key in ("items", "values") if key in schema]
    return ({schema["name"]: schema} if "name" in schema else {}) | definitions(inner)


def expanded(schema, named):
    return named.get(schema, {"type": schema}) if isinstance(schema, str) else schema


def branch_name(schema):
    return schema if isinstance(schema, str) else schema.get("name", schema["type"])


def python_value(schema, tree, *, pairs=False, named=None):
    """Return what a tree stands for. With `pairs`, each union's value names its branch."""
    named = definitions(schema) if named is None else named
    schema = expanded(schema, named)

    def inner(schema, tree):
        return python_value(schema, tree, pairs=pairs, named=named)

    if isinstance(schema, list):
        value = inner(schema[tree[0]], tree[1])
        return (branch_name(schema[tree[0]]), value) if pairs else value
    match schema.get("logicalType", schema["type"]).split("-"):
        case ["record"]:
            return {
                each["name"]: inner(each["type"], tree[each["name"]]) for each in schema["fields"]
            }
        case ["array"]:
            return [inner(schema["items"], item) for item in tree]
        case ["map"]:
            return {key: inner(schema["values"], value) for key, value in tree.items()}
        case ["bytes" | "fixed"]:
            return bytes.fromhex(tree)
        case ["float" | "double"]:
            return float(tree)
        case [*_, "decimal"]:
            return Decimal(tree)
        case ["uuid"]:
            return UUID(tree)
        case ["duration"]:
            return timedelta(days=30 * tree[0] + tree[1], milliseconds=tree[2])
        case ["date"]:
            return date.fromisoformat(tree)
        case ["time", _]:
            return time.fromisoformat(tree)
        case [*_, "nanos"]:
            whole, _, fraction = tree.removesuffix("Z").partition(".")
            seconds = (datetime.fromisoformat(whole) - EPOCH) // timedelta(seconds=1)
            return seconds * 10**9 + int(fraction.ljust(9, "0"))
        case [*_, "timestamp", _]:
            return datetime.fromisoformat(tree)
    return tree


def exactly(value):
    """Return what compares equal only for the same classes and digits, unlike 1 and 1.0."""
    if isinstance(value, dict):
        return {key: exactly(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(exactly, value))
    return repr(value.astimezone(UTC) if getattr(value, "tzinfo", None) else value)


class Generator:
    def __init__(self, random, logical=LOGICAL):
        self._random, self._logical = random, logical
        self._numbers = itertools.count()
        self._known = []

    def _name(self):
        return f"{self._random.choice(['shop', 'shop.billing'])}.T{next(self._numbers)}"

    def schema(self, depth=3):
        self._known = []
        return self._schema(depth, ["record"] * 6 + ["union", "array", "map", "logical"])

    def _schema(self, depth, kinds=None):
        random = self._random
        flat = ["primitive"] * 4 + ["logical"] * 3 + ["enum", "fixed", "known"]
        nested = ["record", "record", "union", "union", "array", "map"] if depth > 0 else []
        match random.choice(kinds or flat + nested):
            case "logical":
                schema = dict(random.choice(self._logical))
                return {**schema, "name": self._name()} if "size" in schema else schema
            case "enum":
                symbols = random.sample("ABCDE", random.randint(1, 4))
                return self._define({"type": "enum", "name": self._name(), "symbols": symbols})
            case "fixed":
                size = random.randint(0, 3)
                return self._define({"type": "fixed", "name": self._name(), "size": size})
            case "known" if self._known:
                return random.choice(self._known)
            case "array":
                return {"type": "array", "items": self._schema(depth - 1)}
            case "map":
                return {"type": "map", "values": self._schema(depth - 1)}
            case "union":
                return self._union(depth)
            case "record":
                name, count = self._name(), random.randint(0, 5)
                fields = [{"name": f"f{n}", "type": self._schema(depth - 1)} for n in range(count)]
                if random.random() < 0.15:
                    fields.append({"name": "next", "type": ["null", name]})
                return self._define({"type": "record", "name": name, "fields": fields})
        return random.choice(PRIMITIVES)

    def _define(self, schema):
        self._known.append(schema["name"])
        return schema

    def _union(self, depth):
        branches = {"null": "null"} if self._random.random() < 0.5 else {}
        while not branches or self._random.random() < 0.75:
            known = list(self._known)
            branch = self._schema(depth - 1)
            if isinstance(branch, list) or branch_name(branch) in branches:
                self._known = known
            else:
                branches[branch_name(branch)] = branch
        return list(branches.values())

    def tree(self, schema, named=None, depth=0):
        random, named = self._random, definitions(schema) if named is None else named
        schema = expanded(schema, named)

        def inner(schema):
            return self.tree(schema, named, depth + 1)

        if isinstance(schema, list):
            position = 0 if depth > 8 else random.randrange(len(schema))
            return [position, inner(schema[position])]
        if "logicalType" in schema:
            return self._logical_tree(schema)
        match schema["type"]:
            case "record":
                return {each["name"]: inner(each["type"]) for each in schema["fields"]}
            case "array":
                return [inner(schema["items"]) for _ in range(random.randint(0, 3))]
            case "map":
                return {self._text(): inner(schema["values"]) for _ in range(random.randint(0, 3))}
            case "enum":
                return random.choice(schema["symbols"])
            case "fixed":
                return random.randbytes(schema["size"]).hex()
            case "bytes":
                return self._text().encode().hex()  # So that it can be read as a string too.
            case "string":
                return self._text()
            case "int" | "long":
                return self._integer(2**31 if schema["type"] == "int" else 2**63)
            case "float" | "double":
                code = schema["type"][0]
                (number,) = struct.unpack(code, random.randbytes(struct.calcsize(code)))
                special = random.choice(["NaN", "Infinity", "-Infinity", "-0.0", "1.0"])
                return special if random.random() < 0.2 or number - number else repr(number)
            case "boolean":
                return random.random() < 0.5
        return None

    def _text(self):
        return "".join(self._random.choices('a"\0é東🚀', k=self._random.choice([0, 1, 4, 70])))

    def _integer(self, limit):
        power = 2 ** self._random.randrange(limit.bit_length() - 1)
        anywhere = self._random.randrange(-limit, limit)
        return self._random.choice([0, -limit, limit - 1, power, -power, power - 1, anywhere])

    def _logical_tree(self, schema):
        random, name = self._random, schema["logicalType"]
        if name == "decimal":
            limit = 10 ** schema["precision"]
            return f"{max(self._integer(limit), 1 - limit)}E-{schema['scale']}"
        if name == "big-decimal":
            return f"{self._integer(10**50)}E{random.randint(-40, 40)}"
        if name == "uuid":
            return str(UUID(bytes=random.randbytes(16)))
        if name == "duration":
            return [0, random.randrange(10**6), random.randrange(86_400_000)]
        # This version of Java's Avro miscounts the nanoseconds of a time before 1970.
        years = (1970, 2250) if name.endswith("nanos") else random.choice([(1, 9999), (1969, 1970)])
        moment = datetime(random.randint(*years), 1, 1) + timedelta(
            seconds=random.randrange(365 * 86400)
        )
        if name == "date":
            return moment.date().isoformat()
        digits = {"millis": 3, "micros": 6, "nanos": 9}[name.rpartition("-")[2]]
        text = f"{moment.isoformat()}.{random.randrange(10**digits):0{digits}}"
        if name.startswith("time-"):
            return text.partition("T")[2]
        return text if name.startswith("local") else f"{text}Z"

    def evolved(self, schema):
        """Return a reader's schema. Most of its changes are compatible, and some are not."""
        self._known = []
        self._renamed, self._named = {}, definitions(schema)
        return self._evolve(schema)

    def _evolve(self, schema, *, is_branch=False):
        random = self._random
        if isinstance(schema, list):
            return self._evolve_union(schema)
        if random.random() < 0.12 and not is_branch:
            return self._evolve_union([schema])
        schema = copy.copy(expanded(schema, self._named))
        kind = schema["type"]
        if "name" in schema:
            if schema["name"] in self._renamed:
                return self._renamed[schema["name"]]
            old = schema["name"]
            if random.random() < 0.2:
                schema.update(name=self._name(), aliases=[old])
            self._renamed[old] = schema["name"]
        if "logicalType" in schema:
            if random.random() < 0.2:
                del schema["logicalType"]
        elif kind == "record":
            schema["fields"] = self._evolve_fields(schema["fields"])
        elif kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            schema[key] = self._evolve(schema[key])
        elif kind == "enum":
            schema["symbols"] = random.sample("ABCDEF", random.randint(4, 6))
            if random.random() < 0.6:
                schema["default"] = schema["symbols"][1]
        elif kind == "fixed":
            schema["size"] += random.random() < 0.05
        elif random.random() < 0.04:
            return random.choice(PRIMITIVES)
        else:
            numbers = ["int", "long", "float", "double"]
            if kind in numbers:
                return random.choice([kind, *numbers[numbers.index(kind) :]])
            return random.choice(["bytes", "string"]) if kind in ("bytes", "string") else kind
        return schema

    def _evolve_union(self, branches):
        random = self._random
        # Beside a logical type the branches keep their kinds, or one could get bytes that mean
        # nothing to it. Records stay, since Java would read a dropped one as any other that fits.
        has_logical = any("logicalType" in expanded(each, self._named) for each in branches)
        kept = [
            each
            for each in branches
            if has_logical
            or expanded(each, self._named)["type"] == "record"
            or random.random() < 0.95
        ]
        kept += random.sample(PRIMITIVES[: 6 if has_logical else 8], random.randint(0, 2))
        random.shuffle(kept)
        result = {}
        for each in kept:
            renamed = dict(self._renamed)
            stays = has_logical and each in PRIMITIVES
            branch = each if stays else self._evolve(each, is_branch=True)
            if result.setdefault(branch_name(branch), branch) is not branch:
                self._renamed = renamed
        branches = list(result.values())
        return branches[0] if len(branches) == 1 and self._random.random() < 0.5 else branches

    def _evolve_fields(self, fields):
        random = self._random
        kept = [dict(each) for each in fields if random.random() < 0.85]
        random.shuffle(kept)
        for field in kept:
            field["type"] = self._evolve(field["type"])
            if random.random() < 0.15:
                field.update(name=f"renamed_{field['name']}", aliases=[field["name"]])
        while random.random() < 0.4:
            schema = Generator(random, COMMON_LOGICAL[:1])._schema(0)
            if isinstance(schema, dict) and "name" in schema:
                schema["name"] = self._name()
            kept.append(field := {"name": f"new{next(self._numbers)}", "type": schema})
            if random.random() < 0.95:
                field["default"] = self._default(schema)
                if schema != "null" and random.random() < 0.3:
                    field["type"] = random.sample([schema, "null"], 2)
                elif random.random() < 0.2:
                    field.update(
                        type={"type": "array", "items": schema}, default=[field["default"]]
                    )
        return kept

    def _default(self, schema):
        kind, tree = expanded(schema, {})["type"], self.tree(schema)
        if "logicalType" in schema:
            return self._random.randrange(-1000, 1000)
        if kind in ("float", "double"):
            return self._random.choice([0, 0.1, -1e30])
        return bytes.fromhex(tree).decode("latin-1") if kind in ("bytes", "fixed") else tree
