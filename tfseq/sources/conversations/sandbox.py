"""Jinja's sandbox, with limits on size and work. Importing this module needs Jinja.

A chat template comes with a model, so it is data that must do no harm. Jinja's sandbox keeps it
from Python's objects, but not from looping for hours or filling the memory. So each rendering has
a `Budget`, which pays for every loop round, call and new value. What could make a huge value in
one step is estimated first, and filters and methods that templates do not need are left out.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from jinja2 import Template, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.tests import test_in
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

# A rendering may write so many characters, and so many more for each of the conversation's.
_BASE_CHARACTERS = 1_000_000
_CHARACTERS_PER_INPUT = 8
# It may take so many steps, and one more for each character of the conversation.
_BASE_STEPS = 500_000
_CHARACTERS_PER_STEP = 256
_NODES_PER_STEP = 16
_MOST_INTEGER_BITS = 256
_MOST_INDENT = 64

_QUICK_FILTERS = ("count", "d", "default", "first", "last", "length")  # whatever their input
_FILTERS = (
    *("abs", "capitalize", "dictsort", "e", "escape", "float", "format", "indent", "int", "items"),
    *("join", "list", "lower", "map", "max", "min", "reject", "rejectattr", "replace", "reverse"),
    *("safe", "select", "selectattr", "sort", "string", "title", "trim", "truncate", "unique"),
    "upper",
)
_STRING_METHOD = re.compile(
    r"[lr]?strip|r?(split|find|index|partition)|splitlines|(starts|ends)with|remove(pre|suf)fix"
    r"|lower|upper|title|capitalize|count|is[a-z]+|replace|join"
)
_CONTAINER_METHODS = ("items", "keys", "values", "get", "index", "count", "copy")
# A field such as "%9999s" or "{:{}}", whose width is large or is not in the text.
_WIDE_FIELD = re.compile(
    r"%(\([^)]{0,99}\))?[-#+ .\d]{0,9}(\*|\d{4})|\{[^{}]{0,99}:[^{}]{0,9}(\{|\d{4})"
)


@dataclass
class Budget:
    """What one rendering may still spend."""

    steps: int
    most_characters: int  # in the output, and in any one value

    def spend(self, steps: int) -> None:
        """Pay for some work."""
        self.steps -= steps
        if self.steps < 0:
            raise SecurityError("it takes too many steps for a conversation of this size")

    def allow(self, characters: int) -> None:
        """Refuse a value of this size, if it is too large."""
        if characters > self.most_characters:
            raise SecurityError(f"it makes a text of over {self.most_characters:,} characters")

    def pay_for(self, value: object) -> int:
        """Pay for a new value with all that is in it, and return about how long it prints."""
        if isinstance(value, str):
            size = len(value)
            self.spend(1 + size // _CHARACTERS_PER_STEP)
        elif isinstance(value, list | tuple | dict):
            self.spend(1)
            items = [*value, *value.values()] if isinstance(value, dict) else value
            size = sum(map(self.pay_for, items)) + 1
        elif isinstance(value, int) and value.bit_length() > _MOST_INTEGER_BITS:
            raise SecurityError("it makes a huge number")
        else:
            self.spend(1)
            size = 1
        self.allow(size)
        return size

    def pay_to_read(self, value: object) -> None:
        """Pay for going through a value once."""
        if isinstance(value, str):
            self.spend(1 + len(value) // _CHARACTERS_PER_STEP)
        else:
            self.spend(len(value) if isinstance(value, list | tuple | dict | range) else 1)


# It is not set while a template is compiled, so Jinja then works out nothing that must be paid for.
_budget: ContextVar[Budget] = ContextVar("template_budget")


def compile_template(text: str) -> Template:
    """Compile a template, with the settings that transformers has for chat templates."""
    environment = _Environment()
    tree = _Metering().visit(environment.parse(text))
    return environment.from_string(tree.set_environment(environment))


def render(template: Template, variables: Mapping[str, object], input_size: int) -> str:
    """Render within the budget for a conversation of `input_size` characters."""
    budget = Budget(_BASE_STEPS + input_size, _BASE_CHARACTERS + _CHARACTERS_PER_INPUT * input_size)
    token = _budget.set(budget)
    try:
        parts, size = [], 0
        for part in template.generate(variables):
            size += len(part)
            budget.allow(size)
            parts.append(part)
        return "".join(parts)
    finally:
        _budget.reset(token)


class _Environment(ImmutableSandboxedEnvironment):
    """Pays for operators, calls and filters."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        quick = {name: self.filters[name] for name in _QUICK_FILTERS}
        metered = {name: _metered(self.filters[name], name) for name in _FILTERS}
        own = {"tojson": _to_json, "_made": _made, "_read": _read, "_spend": _spend}
        self.filters = quick | metered | own
        self.tests = self.tests | {"in": _metered(test_in, "in")}
        self.globals = {"range": self.globals["range"], "dict": dict, "namespace": _Namespace}

    def is_safe_attribute(self, obj: object, attr: str, value: object) -> bool:
        if isinstance(obj, str):
            return bool(_STRING_METHOD.fullmatch(attr))
        if isinstance(obj, int | float | list | tuple | dict | type):
            return attr in _CONTAINER_METHODS
        return super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        formatter = super().wrap_str_format(value)
        if formatter is None:
            return None

        def checked(*args: object, **kwargs: object) -> str:
            _check_format(value.__self__, (args, kwargs))
            return formatter(*args, **kwargs)

        return checked

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        budget = _budget.get()
        # Jinja passes its own variables along, under names such as "_loop_vars".
        own_kwargs = {
            key: kwargs[key] for key in kwargs if key not in ("_loop_vars", "_block_vars")
        }
        owner = getattr(function, "__self__", None)
        if isinstance(owner, str):
            budget.pay_to_read(owner)
            if function.__name__ == "join" and args:
                args = (list(args[0]), *args[1:])
                _check_growth("join", (args[0], owner))
            elif function.__name__ == "replace":
                _check_growth("replace", (owner, *args))
        budget.pay_for([*args, *own_kwargs.values()])  # a macro may keep them as `varargs`
        return _made(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "*":
            for value, count in ((left, right), (right, left)):
                if isinstance(value, Sized) and isinstance(count, int):
                    _budget.get().allow(len(value) * count)
        elif operator == "**" and abs(right) > _MOST_INTEGER_BITS:
            raise SecurityError("it makes a huge number")
        elif operator == "%" and isinstance(left, str):
            _check_format(left, right)
        return _made(self.binop_table[operator](left, right))


class _Metering(NodeTransformer):
    """Rewrites a template to pay for what no method of the environment sees."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            text = sum(len(data.data) for data in node.find_all(nodes.TemplateData))
            size = sum(1 for _ in node.find_all(nodes.Node))
            steps = nodes.Const(1 + size // _NODES_PER_STEP + text // _CHARACTERS_PER_STEP)
            node.body.insert(0, nodes.ExprStmt(_through("_spend", steps), lineno=node.lineno))
            if isinstance(node, nodes.For) and node.test is not None:
                node.test = nodes.And(_through("_spend", steps), node.test)
        elif isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_through("_made", child) for child in node.nodes]
        elif isinstance(node, nodes.Operand):  # the right side of a comparison
            node.expr = _through("_read", node.expr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _through("_read", node)
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        if is_tuple or isinstance(node, nodes.List | nodes.Dict | nodes.Concat):
            return _through("_made", node)
        return node


class _Generation(Extension):
    """Takes transformers' tag `{% generation %}`, which changes nothing of the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    """Does not print its content, which `Budget.pay_for` cannot see."""

    def __repr__(self) -> str:
        return "<Namespace>"


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    """Return the expression `node | name`."""
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _made(value: object) -> object:
    _budget.get().pay_for(value)
    return value


def _read(value: object) -> object:
    _budget.get().pay_to_read(value)
    return value


def _spend(steps: int) -> bool:
    _budget.get().spend(steps)
    return True


def _metered(function: Callable[..., object], name: str) -> Callable[..., object]:
    """Return a filter that pays for its arguments and its result."""
    # Jinja passes some filters an object of its own before their input.
    first = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def metered(*args: Any, **kwargs: Any) -> object:
        given = list(args[first:])
        if name == "join":
            given[0] = list(given[0])
        for value in given:
            _read(value)
        by_name = sorted(kwargs, key=lambda key: (key != "old", key != "new"))  # as in `replace`
        _check_growth(name, (*given, *(kwargs[key] for key in by_name)))
        return _made(function(*args[:first], *given, **kwargs))

    return metered


def _check_growth(name: str, arguments: tuple[Any, ...]) -> None:
    """Refuse a filter or method that would repeat an argument until the text is too large."""
    if name not in ("format", "indent", "join", "replace"):
        return
    budget, (value, *others) = _budget.get(), arguments
    if name == "format":
        _check_format(str(value), others)
    elif name == "join":
        budget.allow(budget.pay_for(value) + len(value) * budget.pay_for(others))
    elif name == "indent":
        widths = [each if isinstance(each, int) else budget.pay_for(each) for each in others]
        budget.allow((len(str(value).splitlines()) + 1) * max(widths, default=0))
    elif len(others) >= 2:
        old, new = others[:2]
        budget.allow(str(value).count(str(old)) * len(str(new)))


def _check_format(text: str, arguments: object) -> None:
    if _WIDE_FIELD.search(text):
        raise SecurityError("it formats a value with too large a width")
    budget = _budget.get()
    budget.allow((text.count("%") + text.count("{")) * budget.pay_for(arguments))


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: Iterable[str] | None = None,
    sort_keys: bool = False,
) -> object:
    """As transformers' filter. Jinja's own would escape HTML."""
    _made(value)
    item, key = separators or (", " if indent is None else ",", ": ")
    width = len(indent) if isinstance(indent, str) else indent or 0
    if max(width, len(item), len(key)) > _MOST_INDENT:
        raise SecurityError("it indents JSON too far")
    text = json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=(item, key), sort_keys=sort_keys
    )
    return _made(text)
