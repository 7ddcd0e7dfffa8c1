"""Tests that are Python: what makes them run, and which of their names are the program's.

Nothing is run here. A name is the program's only if the tests can mean nothing else by it, or else a program could
bring its own `abs` or `math` to be compared with.
"""

import ast
import builtins
import re
import symtable
import sys
import textwrap
import typing
import warnings
from collections.abc import Iterable, Iterator, Sequence

from reward_server.core.fields import FieldError
from reward_server.core.programs import LACKS, Suite
from reward_server.rewards.code.fences import fenced_blocks

# Tests often rely on the program to have imported these.
_HELPERS = {
    **dict.fromkeys(typing.__all__, "typing"),
    **dict.fromkeys(("Counter", "OrderedDict", "defaultdict", "deque", "namedtuple"), "collections"),
    **dict.fromkeys(("isclose", "inf", "pi"), "math"),
    **{"Decimal": "decimal", "Fraction": "fractions", "deepcopy": "copy"},
}
_MATHS = "sqrt exp log log2 log10 sin cos tan asin acos atan atan2 radians degrees hypot floor ceil fabs isnan isinf"
# Tests rely on these too, but a task may as well be to write one.
_FORMULAS = {
    **dict.fromkeys((*_MATHS.split(), "factorial", "comb", "gcd", "lcm", "prod"), "math"),
    **dict.fromkeys(("mean", "median", "stdev"), "statistics"),
    **dict.fromkeys(("permutations", "combinations"), "itertools"),
}
_KNOWN = {*vars(builtins), *_HELPERS, "exit", "quit"}
# Tests get plain values and arrays from these. Another package's objects could not pass between the two processes.
PACKAGES = ("dateutil", "pytest", "scipy", "yaml")
# As free names, these are packages that the tests rely on the program to have imported.
_FOREIGN = {name: name for name in (*PACKAGES, "pandas", "sympy", "torch")} | {"pd": "pandas", "nx": "networkx"}
_MODULES = {name: name for name in (*sys.stdlib_module_names, "numpy")} | {"np": "numpy"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)
_PREPARATIONS = (*_DEFINITIONS, ast.Assign, ast.AnnAssign)
_OWN_IMPORT = re.compile(r"^([ \t]*)from solution import (?:\([^)]*\)|.*)", re.MULTILINE)
_PYTEST_IMPORT = re.compile(r"^([ \t]*)import pytest[ \t\r]*$", re.MULTILINE)
_MAIN = re.compile(
    r"^([ \t]+|)(?:import pytest; ?)?(?:sys\.exit\()?(?:unittest|pytest)\.main\(.*\)[ \t]*$", re.MULTILINE
)
_CHECKS = re.compile(r"assert|\braise\b|\bexit\(")
_TOO_ODD = (SyntaxError, ValueError, RecursionError, MemoryError)


def parsed(source: str) -> ast.Module | None:
    """The syntax tree of a text that compiles."""
    try:
        return _tree(source)
    except _TOO_ODD:
        return None


def source_suite(tests: Sequence[str], setup: str, entry_point: str, prompt: str, packages: Sequence[str]) -> Suite:
    """`packages` are those that the sandbox has beyond the usual. Raises FieldError."""
    try:
        return _suite(tests, setup, entry_point, prompt, packages)
    except _TOO_ODD as error:
        where = f"{error.msg}: {(error.text or '').strip()[:80]}" if isinstance(error, SyntaxError) else "too complex"
        raise FieldError(f"The tests do not compile ({where}); send tests in Python 3.") from None


def _suite(stated: Sequence[str], setup: str, entry_point: str, prompt: str, packages: Sequence[str]) -> Suite:
    root = entry_point.partition(".")[0].partition("(")[0]
    tests = [_MAIN.sub(r"\1pass", _OWN_IMPORT.sub(r"\1pass", test)) for test in stated]
    if not any("pytest." in test for test in (setup, *tests)):
        tests = [_PYTEST_IMPORT.sub(r"\1pass", test) for test in tests]
    tests = _runnable(tests, entry_point)
    whole = "\n".join([setup, *tests])
    if not _CHECKS.search(whole):
        raise FieldError("The tests check nothing; add `assert` statements that call the program.", "no_reference")
    nodes = [node for source in (setup, *tests) for node in ast.walk(_tree(source))]
    preamble = "\n".join([*_holders(nodes), _preamble(prompt, root) if root else ""]).strip()
    free = _free_names(f"{preamble}\n{whole}")
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    importable = _MODULES | _FOREIGN
    modules = (free & importable.keys()) - called - {root}
    needed = _imported([*nodes, *ast.walk(_tree(preamble))]) | {importable[name] for name in modules}
    _require_packages(needed, packages)
    names = (free - _KNOWN - modules) | ({root} & {node.id for node in nodes if isinstance(node, ast.Name)})
    if not names and len(called & free) == 1:
        # The task is to write a function that has a built-in's name.
        names = called & free
    if not names:
        detail = "The tests use nothing of the program's; add `entry_point`, the name of the function to test."
        raise FieldError(detail, "no_reference")
    given = called & {node.arg for node in nodes if isinstance(node, ast.arg)}
    borrowed = _borrowed(_tree(whole), names | given, (names & called & _FORMULAS.keys()) - {root})
    names -= borrowed
    imports = [f"import {importable[name]} as {name}" for name in sorted(modules)]
    imports += [f"from {_HELPERS[name]} import {name}" for name in sorted((free & _HELPERS.keys()) - names)]
    imports += [f"from {_FORMULAS[name]} import {name}" for name in sorted(borrowed)]
    # The harness looks for these lines before it loads the program.
    imports += [f"__import__({name!r})" for name in sorted(needed & {*packages})]
    classes = {node.name for node in (*nodes, *_tree(preamble).body) if isinstance(node, ast.ClassDef)} - names
    setup = "\n".join([*imports, setup]).strip()
    return Suite("source", tests, entry_point, tuple(sorted(names)), tuple(sorted(classes)), preamble, setup)


def _borrowed(tree: ast.Module, names: set[str], formulas: set[str]) -> set[str]:
    """The formulas that are only checked together with the program's other names, and so say what is expected."""
    # What each variable is worked out from. The empty name stands for the program.
    origins = {name: {name if name in formulas else ""} for name in names}
    beside, alone = set[str](), set[str]()
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.Assert | ast.Expr))
    for node in sorted(statements, key=lambda node: node.lineno) if formulas else ():
        found = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
        used = {origin for one in found if isinstance(one.ctx, ast.Load) for origin in origins.get(one.id, ())}
        if isinstance(node, ast.Assign):
            origins |= {one.id: used for one in found if isinstance(one.ctx, ast.Store)}
        else:
            (beside if "" in used else alone).update(used)
    return (beside - alone) & formulas


def _imported(nodes: Sequence[ast.AST]) -> set[str]:
    optional = {one for node in nodes if isinstance(node, ast.Try) for one in node.body}
    imports = [node for node in nodes if node not in optional]
    names = [one.name for node in imports if isinstance(node, ast.Import) for one in node.names]
    names += [node.module for node in imports if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}


def _require_packages(needed: set[str], packages: Sequence[str]) -> None:
    """Known before any program runs, or only those that got as far as the import would lose by it."""
    if lacking := min(needed - {*_MODULES.values(), *packages}, default=""):
        other = ", or use a SandboxFusion server that has it and name it in the profile's `packages`"
        raise FieldError(f"{LACKS}{lacking[:60]}. Test without it{other * (lacking in PACKAGES)}.")


def _tree(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        compile(tree, "<tests>", "exec", dont_inherit=True)
    return tree


def _runnable(tests: Sequence[str], entry_point: str) -> list[str]:
    """Tests that nothing calls are called, each as one more. What only prepares a test is no test to earn credit on."""
    trees = list(map(_tree, tests))
    used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    found, pending = [], ""
    for test, tree in zip(tests, trees, strict=True):
        match tree.body:
            case [ast.Expr(ast.Compare())]:
                test = f"assert {test}"
        calls = [call for node in tree.body for call in _calls_of(node, used, entry_point)]
        if calls:
            found += [f"{pending}{test}\n{calls[0]}", *calls[1:]]
        elif _is_preparation(tree, test):
            pending += f"{test}\n"
            continue
        else:
            found.append(pending + test)
        pending = ""
    if not found:
        raise FieldError("The tests are defined and never run; add the line that calls them.", "no_reference")
    return found


def _is_preparation(tree: ast.Module, source: str) -> bool:
    match tree.body:
        case [ast.Expr(ast.Call(ast.Attribute()))]:
            return not _CHECKS.search(source)
    return all(isinstance(node, (*_PREPARATIONS, ast.Pass)) for node in tree.body)


def _calls_of(node: ast.stmt, used: set[str], entry_point: str) -> Iterator[str]:
    if isinstance(node, ast.AsyncFunctionDef) and node.name not in used and node.name.startswith("test"):
        _require_plain(node, 0)
    elif isinstance(node, ast.FunctionDef) and node.name not in used:
        if node.name == "check" and node.args.args:
            if not entry_point:
                raise FieldError("Add `entry_point`: the name of the function to give to `check`.", "no_reference")
            yield f"check({entry_point})"
        elif node.name.startswith("test"):
            _require_plain(node, 0)
            yield f"{node.name}()"
    elif isinstance(node, ast.ClassDef) and node.name not in used:
        is_case = any(ast.unparse(base).endswith("TestCase") for base in node.bases)
        methods = (one for one in node.body if isinstance(one, _FUNCTIONS) and one.name.startswith("test"))
        for test in methods if is_case or node.name.startswith("Test") else ():
            _require_plain(test, 1)
            if is_case:
                yield f"{node.name}.setUpClass()\n{node.name}({test.name!r}).debug()"
            else:
                yield f"{node.name}().{test.name}()"


def _require_plain(test: ast.FunctionDef | ast.AsyncFunctionDef, given: int) -> None:
    """Only pytest could run it. A decorator such as `patch` brings its own arguments."""
    is_patched = any("pytest" not in ast.unparse(one) for one in test.decorator_list)
    needs_more = len(test.args.args) - len(test.args.defaults) > given and not is_patched
    if needs_more or isinstance(test, ast.AsyncFunctionDef):
        why = "takes fixtures or parameters" if needs_more else "is async"
        raise FieldError(f"The test {test.name[:60]} {why}; write it as a plain function with no arguments.")


def _free_names(source: str) -> set[str]:
    """The global names that are read, and never bound."""
    with warnings.catch_warnings(action="ignore"):
        tables = [symtable.symtable(source, "<tests>", "exec")]
    for table in tables:
        tables.extend(table.get_children())
    shared = [one for table in tables for one in table.get_symbols() if table is tables[0] or one.is_global()]
    bound = {one.get_name() for one in shared if one.is_assigned() or one.is_imported()}
    return {one.get_name() for one in shared if one.is_referenced()} - bound


def _holders(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The tests' classes that a program may build, such as a list's node, each with only its `__init__`.

    One that names or spells out any value is left out, as that could be an expected one.
    """
    for kind in (node for node in nodes if isinstance(node, ast.ClassDef)):
        for init in (one for one in kind.body if isinstance(one, ast.FunctionDef) and one.name == "__init__"):
            known, inside = {*vars(builtins), *(one.arg for one in init.args.args)}, list(ast.walk(init))
            has_names = any(one.id not in known for one in inside if isinstance(one, ast.Name))
            if not has_names and not any(one.value for one in inside if isinstance(one, ast.Constant)):
                yield f"class {kind.name}:\n{textwrap.indent(ast.unparse(init), ' ')}"


def _preamble(prompt: str, name: str) -> str:
    """The imports and helpers of a prompt that is code, or that has a block with the function to complete."""
    for code in (prompt, *reversed(fenced_blocks(prompt))):
        tree = parsed(code) or parsed(f"{code.rstrip()}\n    pass")
        if tree and (code is prompt or any(getattr(node, "name", "") == name for node in tree.body)):
            return _definitions(tree.body, name)
    return ""


def _definitions(statements: Iterable[ast.stmt], name: str) -> str:
    """Examples that call the function are left out, as it has no body yet."""

    def is_kept(node: ast.stmt) -> bool:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            return bool(node.value) and all(getattr(one, "id", "") != name for one in ast.walk(node))
        return isinstance(node, _DEFINITIONS)

    return "\n".join(ast.unparse(node) for node in statements if is_kept(node))
