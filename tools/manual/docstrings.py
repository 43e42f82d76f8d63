"""A Griffe extension that shows the reference what reading the source alone would miss."""

import re

import griffe

MADE_BLOCKING = {"blocking", "plain"}
SETTINGS = "[Configuration](../configuration.md) lists the settings."


class AsUsersSeeIt(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for each in list(defined_in(pkg)):
            if each.is_attribute and (method := wrapped_by(each)):
                each.parent.set_member(each.name, without_await(each.name, method))
        for each in defined_in(pkg):
            if each.is_function:
                each.overloads = None  # They only tell type checkers the types of keys and values.
            if each.is_attribute and each.labels == {"instance-attribute"}:
                each.value = None  # It is an expression inside `__init__`.
            if each.docstring is None and each.parent.is_class:
                inherit_docstring(each)
            if each.docstring is not None:
                if each.is_class and "settings" in each.parameters:
                    each.docstring.value += f"\n\n{SETTINGS}"
                each.docstring.value = with_links(each.docstring.value)


def defined_in(parent):
    for member in parent.members.values():
        if not member.is_alias:
            yield member
            yield from defined_in(member)


def wrapped_by(attribute):
    """Return the method in `name = blocking(AsyncAdmin.name)`."""
    value = attribute.value
    if isinstance(value, griffe.ExprCall) and str(value.function) in MADE_BLOCKING:
        return attribute.modules_collection[value.arguments[0].canonical_path]
    return None


def without_await(name, method):
    return griffe.Function(
        name,
        lineno=method.lineno,
        parameters=method.parameters,
        returns=method.returns,
        docstring=method.docstring and griffe.Docstring(method.docstring.value),
    )


def inherit_docstring(member):
    for base in member.parent.mro():
        if (overridden := base.members.get(member.name)) and overridden.docstring:
            member.docstring = griffe.Docstring(overridden.docstring.value, parent=member)
            return


def with_links(text):
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\g<0>](../\1)", text)
