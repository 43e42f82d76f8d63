"""Short spellings of schemas."""

from tests.serializers.samples import record


def enum(symbols, name="Color", **more):
    return {"type": "enum", "name": name, "symbols": symbols.split(), **more}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def order(**fields):
    return record("Order", **fields)


def array(items):
    return {"type": "array", "items": items}


DATE, MILLIS = logical("int", "date"), logical("long", "timestamp-millis")
MONEY = logical("bytes", "decimal", precision=6, scale=2)
PAIR = {"type": "fixed", "name": "shop.Pair", "size": 2}
