"""Avro. fastavro reads and writes the bytes, and this package gives them their meaning.

fastavro sees only a plain schema, without names, defaults or logical types, and values that were
checked already. It departs from Java's Avro in each of those matters, so they are settled here, in
functions that are put together once for each schema. Read the modules in this order:

- `schema` parses a schema into `Type`s, whose logical types come from `logical`.
- `plain` is what fastavro is given, and `limits` keeps from it the data that it cannot read safely.
- `writing` checks a value and makes it plain. `reading` resolves plain data into a reader's type.
- `hints` reads a user's annotations, `binding` ties them to a `Type`, and `deriving` makes a schema
  from them.
- `as_json` and `logical_json` spell values as JSON, for `Transcoder`.
- `serializer` is the public class.
"""

from .serializer import Avro

__all__ = ["Avro"]
