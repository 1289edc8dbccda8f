"""Refuses a user's rule that would never fire, by reading its source for mistakes that raise no error as it runs."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from gpuyard.errors import Refusal, nearest
from gpuyard.policy.host.sdks import Block, blocks_of, kind_problem
from gpuyard.policy.resources import spelt_kind
from gpuyard.policy.rules import Rule

READERS = ("text", "word", "flag", "number", "whole", "items", "each", "texts", "entries", "document", "decoded")
# Where each method takes its kinds.
TAKE_KINDS = {
    "of": slice(None),
    "named": slice(1),
    "referrers": slice(1),
    **dict.fromkeys(("target", "targets", "sources"), slice(1, 2)),
}
Problems = Iterator[tuple[int, str]]


def refuse_silent_rules(modules: Sequence[ModuleType]) -> None:
    trees = {module: ast.parse(Path(module.__file__).read_bytes()) for module in modules if module.__file__}
    used = {name for tree in trees.values() for node in ast.walk(tree) if (name := _name_used(node))}
    problems = [
        f"{module.__file__}:{line}\n  {message}"
        for module, tree in trees.items()
        for line, message in sorted({*_in_module(module, tree, used)})
    ]
    if problems:
        raise Refusal("\n".join(problems))


def _name_used(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _in_module(module: ModuleType, tree: ast.Module, used: set[str]) -> Problems:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    counts = Counter(function.name for function in functions)
    lines = {function.name: function.lineno for function in functions}
    for name, rule in vars(module).items():
        if isinstance(rule, Rule):
            yield from ((lines.get(name, 1), said) for kind in rule.subjects.kinds if (said := kind_problem(kind)))
            for kind, paths in rule.subjects.paths.items():
                problems = (_path_problem(blocks_of(kind), path.split(".")) for path in paths if path)
                yield from ((lines.get(name, 1), each) for each in problems if each)
    for function in functions:
        rule, nodes = vars(module).get(function.name), list(ast.walk(function))
        yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
        if isinstance(rule, Rule):
            if counts[function.name] > 1:
                yield lines[function.name], f"{function.name} is defined twice, and only the last runs. Rename one."
            if not yields and not any(isinstance(node, ast.Return) and node.value for node in nodes):
                yield function.lineno, f"{function.name} reports nothing. Have it `yield` a message for each mistake."
            yield from _in_rule(rule, function)
        elif yields and function.name not in used and not function.name.startswith("_"):
            yield function.lineno, f"Nothing runs {function.name}. Put @rule(...) above it, or start its name with _."
    for node in ast.walk(tree):
        yield from ((node.lineno, said) for said in _kinds_named(node) if said and isinstance(node, ast.expr))


def _kinds_named(node: ast.AST) -> Iterator[str | None]:
    match node:
        case ast.Call(func=ast.Attribute(attr=method), args=arguments) if method in TAKE_KINDS:
            for argument in arguments[TAKE_KINDS[method]]:
                if isinstance(argument, ast.Constant) and isinstance(kind := argument.value, str) and "." in kind:
                    yield kind_problem(spelt_kind(kind))
        case ast.Compare(left=ast.Attribute(attr="kind"), ops=[ast.Eq()], comparators=[ast.Constant(str(kind))]):
            yield kind_problem(kind) if "." in kind or ":" in kind else None
        case ast.Compare(left=ast.Call(func=ast.Attribute(attr="word")), comparators=[ast.Constant(str(text))]):
            yield f'.word() is in lower case, so it never equals "{text}".' if text != text.lower() else None


def _in_rule(rule: Rule, function: ast.FunctionDef) -> Problems:
    if not function.args.args:
        yield function.lineno, f"{function.name} takes no argument. Give it one, for what it checks."
        return
    subject = function.args.args[0].arg
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    assigned = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    aliases = {
        node.targets[0].id: node.value
        for node in ast.walk(function)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name) and assigned[node.targets[0].id] == 1
    }

    def keys(node: ast.AST) -> list[str] | None:
        """The path that an expression reads from the subject, if it does."""
        match node:
            case ast.Name(name) if name == subject:
                return None if assigned[name] else []
            case ast.Name(name) if name in aliases and aliases[name].lineno < node.lineno:
                return keys(aliases[name])
            case ast.Subscript(value=holder, slice=ast.Constant(str(key))):
                return None if (before := keys(holder)) is None else [*before, key]
        return None

    called = {id(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
    versions = [blocks_of(kind) for kind in rule.subjects.kinds] if rule.subjects.whole_resources else []
    for node in ast.walk(function):
        match node:
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant()]) if keys(left):
                yield node.lineno, "A property is never None, True or False itself. Ask for .given or .flag()."
            case ast.Call(func=ast.Name("isinstance"), args=[value, wanted]) if keys(value):
                if _name_used(wanted) != "Value":
                    yield node.lineno, "A property is always a Value. Ask for the type of its .known()."
            case ast.Attribute(value=value, attr=reader) if reader in READERS and id(node) not in called:
                if keys(value):
                    yield node.lineno, f".{reader} is a method, and so always true. Call it: .{reader}()."
            case ast.Subscript() if all(versions) and (path := keys(node)):
                if said := _path_problem([block for blocks in versions for block in blocks], path):
                    yield node.lineno, said


def _path_problem(blocks: Sequence[Block], path: Sequence[str]) -> str | None:
    for key in path:
        offered = [block.properties for block in blocks]
        if not offered or not all(offered):
            return None
        nested = [properties[key] for properties in offered if key in properties]
        if not nested:
            close = nearest(key, {name for properties in offered for name in properties})
            hint = f'Did you mean "{close}"?' if close else "Use the name that the provider's YAML examples have."
            return f'The resource has no input "{key}" there. {hint}'
        if None in nested:
            return None
        blocks = [block for block in nested if block]
    return None
