"""The typed record of the benchmarks: eight fields, as a Struct and as an Avro schema."""

import json

import msgspec

PRODUCT_LENGTH = 12


class Order(msgspec.Struct):
    id: int
    customer: str
    product: str
    quantity: int
    price: float
    currency: str
    is_gift: bool
    placed_at: int


_AVRO_TYPES = {int: "long", str: "string", float: "double", bool: "boolean"}
AVRO_SCHEMA = json.dumps(
    {
        "type": "record",
        "name": "Order",
        "fields": [
            {"name": name, "type": _AVRO_TYPES[kind]}
            for name, kind in Order.__annotations__.items()
        ],
    }
)


def random_order(generator):
    return Order(
        id=generator.randrange(10**8, 10**9),
        customer=f"customer-{generator.randrange(10**5):05d}",
        product=generator.randbytes(PRODUCT_LENGTH // 2).hex(),
        quantity=generator.randint(1, 9),
        price=generator.randrange(1000, 10_000) / 100,
        currency="EUR",
        is_gift=generator.random() < 0.1,
        placed_at=1_700_000_000_000 + generator.randrange(10**9),
    )
