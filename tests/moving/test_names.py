"""Each public name of aiokafka and confluent-kafka is in our API or in docs/moving.md.

A class that has a counterpart here is held against it, member by member and argument by argument.
For one that has none, its own name on the page stands for its members.
"""

import enum
import importlib
import inspect
import re
import typing
import warnings

import pytest

import aiokafkalite as ours
from aiokafkalite import admin, errors, partitioners, serializers
from tests.support.programs import ROOT

PAGE = (ROOT / "docs" / "moving.md").read_text(encoding="utf-8")
OUR_MODULES = ours, admin, errors, partitioners, serializers

MODULES = {
    "aiokafka": "abc admin admin.config_resource errors helpers partitioner structs "
    "coordinator.assignors.abstract coordinator.assignors.range coordinator.assignors.roundrobin",
    "confluent_kafka": "admin aio avro error serialization schema_registry schema_registry.avro "
    "schema_registry.json_schema schema_registry.protobuf",
}
# These list no exports, and their other names are their serializers' helpers.
FORMATS = re.compile(r"\.schema_registry\.\w+$")
# The classes whose counterparts have other names, by a pattern of their own.
COUNTERPARTS = {
    r"(AIOKafka|AIO|Serializing)Producer": ours.Producer,
    r"(AIOKafka|AIO|Deserializing)Consumer": ours.Consumer,
    r"DeserializingShareConsumer": ours.ShareConsumer,
    r"(AIOKafka)?AdminClient": ours.Admin,
    r"AIOKafkaClient": ours.Client,
    r"ConsumerRebalanceListener": ours.RebalanceListener,
    r"Message": ours.ConsumerRecord,
    r"BrokerMetadata|Node": admin.BrokerInfo,
    r"PartitionMetadata": ours.PartitionInfo,
    r"DescribeClusterResult": admin.ClusterDescription,
    r"ConsumerGroupListing": admin.GroupListing,
    r"ConsumerGroupDescription": admin.GroupDescription,
    r"MemberDescription": admin.GroupMember,
    r"AclBinding": admin.Acl,
    r"AclBindingFilter": admin.AclFilter,
    r"String(S|Des)erializer": serializers.String,
    r"Avro(S|Des)erializer": serializers.Avro,
    r"JSON(S|Des)erializer": serializers.Json,
    r"Protobuf(S|Des)erializer": serializers.Protobuf,
    r"SchemaRegistryClient": serializers.SchemaRegistry,
}


def exports(library):
    """Yield the name and the value of all that the library's public modules offer."""
    for path in library, *(f"{library}.{each}" for each in MODULES[library].split()):
        with warnings.catch_warnings(action="ignore"):  # Some are deprecated.
            module = importlib.import_module(path)
        listed = getattr(module, "__all__", ())
        for name in {*listed, *dir(module)}:
            value = getattr(module, name, None)
            if name.startswith("_") or inspect.ismodule(value) or value is None:
                continue
            if FORMATS.search(path) and "erializer" not in name:
                continue
            is_own = callable(value) and value.__module__.startswith((library, "cimpl"))
            if name in listed or is_own:
                yield name, value


def members(cls):
    """Return a class's public methods, attributes and constructor arguments."""
    inherited = {name for base in (Exception, tuple) for name in dir(base)}
    names = {*dir(cls), *inspect.get_annotations(cls)} - inherited
    constructor = cls.__init__ if inspect.isfunction(cls.__init__) else cls.__new__
    for parameter in list(inspect.signature(constructor).parameters.values())[1:]:
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            names.add(parameter.name)
        elif settings := typing.get_args(parameter.annotation):
            names.update(getattr(settings[0], "__annotations__", ()))
    return {name for name in names if not name.startswith("_") and not name.isupper()}


def our(name):
    return next((getattr(each, name) for each in OUR_MODULES if name in each.__all__), None)


def unexplained(library, page):
    """Yield the names that neither we have, nor the library's section of `page` names."""
    section = page.split(f"\n## From {library.replace('_', '-')}\n")[1].split("\n## ")[0]
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", section))))
    families = " ".join(re.findall(r"names begin with ([^|]+)", section))
    prefixes = tuple(re.findall(r"`(\w+)`", families))
    for name, value in exports(library):
        # The page gives rules for errors' names, and for serializers' variants.
        has_variants = re.search("erializer|Registry", name)
        stem = re.sub(r"^Async|Builder$", "", name) if has_variants else name
        same = our(stem) or (our(f"{name}Error") if "errors" in repr(value) else None)
        if not (same or stem in named or name.startswith(prefixes)):
            yield name
        renamed = [cls for pattern, cls in COUNTERPARTS.items() if re.fullmatch(pattern, name)]
        counterpart = renamed[0] if renamed else our(name)
        if inspect.isclass(counterpart) and not issubclass(value, enum.Enum):
            missing = members(value) - members(counterpart) - named
            yield from (f"{name}.{each}" for each in missing)


@pytest.fixture(params=MODULES)
def library(request):
    release = re.match(r"\d+\.\d+", importlib.import_module(request.param).__version__)[0]
    if f"(#from-{request.param.replace('_', '-')}) {release}" not in PAGE:
        pytest.skip(f"docs/moving.md is about another release of {request.param} than {release}")
    return request.param


def test_every_name_is_ours_or_on_the_page(library):
    assert sorted(set(unexplained(library, PAGE))) == []


def test_a_class_method_or_argument_that_leaves_the_page_is_missed(library):
    expected = {
        "aiokafka": {"NewTopic", "AIOKafkaProducer.send_batch", "AIOKafkaProducer.max_batch_size"},
        "confluent_kafka": {"OffsetSpec", "Consumer.memberid", "AIOProducer.buffer_timeout"},
    }[library]
    page = re.sub("|".join(name.rpartition(".")[2] for name in expected), "", PAGE)
    assert set(unexplained(library, page)) >= expected
