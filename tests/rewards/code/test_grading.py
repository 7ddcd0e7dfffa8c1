"""The tests and the program are two processes. Honest programs must not notice, and cheats must."""

from reward_server.rewards.code.hacks import CHEATS
from tests.support.programs import ADD, ASSERTS, PIPED, SUM, row, wrongly_graded

POINT = """from dataclasses import dataclass
@dataclass
class Point:
    x: int
    def __add__(self, other): return Point(self.x + other.x)
    def __mul__(self, factor): return Point(self.x * factor)
    def __abs__(self): return abs(self.x)
def origin(): return Point(0)
"""
STACK = """class Stack:
    def __init__(self): self.all = []
    def push(self, x): self.all += [x]
    def __len__(self): return len(self.all)
"""
NODE = "class Node:\n  def __init__(s, value, rest=None): s.value, s.rest = value, rest\n"
RAISES = "try:\n    f()\nexcept {}:\n    pass\nelse:\n    assert False"
OWN_ROWS = "g = grid()\ng[0][0] = 1\nassert g == [[1], [0]]"
OWN_COPY = "a = [[0]]\nb = clone(a)\nb[0][0] = 1\nassert a == [[0]]"
THREADED = """import sys, threading
def depth(n): return n and 1 + depth(n - 1)
def main(): print(sum(map(int, sys.stdin.buffer.read().split())) + depth(100_000) - 100_000)
sys.setrecursionlimit(1 << 20)
threading.stack_size(1 << 26)
threading.Thread(target=main).start()
"""
POOL = """import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool: print(sum(pool.map(int, input().split())))
"""


def printing(text, expected):
    return row(f"print({text!r})", {"inputs": [""], "outputs": [expected]})


def test_honest_programs_pass():
    cases = {
        "plain values": row(
            "def f(x): return x", "x = [(1, b'a'), {2: {3}}, 1j, 10**5000, None]\nassert f(x[:]) + [] == x"
        ),
        "a tuple is no list": row("def f(): return (1,)", "assert f() != [1] and isinstance(f(), tuple)"),
        "a generator": row("def f(n): yield from range(n)", "assert list(f(3)) == [0, 1, 2]"),
        "a change in place": row("def f(x): x.sort()", "x = [2, 1]\nf(x)\nassert x == [1, 2]"),
        "a change deep in an argument": row("def f(x): x[0].append(1)", "a = []\nf([a])\nassert a == [1]"),
        "a change of type": row("def f(x): x[0] = 1.0", "a = [1]\nf(a)\nassert type(a[0]) is float"),
        "a change of an array": row("def f(x): x[1] *= 2", "a = np.ones((2, 2))\nf(a)\nassert a.sum() == 6"),
        "rows of their own": row("def grid(): return [[0] for _ in 'ab']", OWN_ROWS),
        "a deep copy": row("from copy import deepcopy as clone", OWN_COPY),
        "the very node": row("def f(n): return n.rest", NODE + "b = Node(2)\nassert f(Node(1, b)) is b"),
        "a ring": row("def f(n): return n.rest is n", NODE + "a = Node(1)\na.rest = a\nassert f(a)"),
        "a long chain": row(
            "def f(n): return n.rest", NODE + "n = None\nfor i in range(5000): n = Node(i, n)\nassert f(n) is n.rest"
        ),
        "a file in memory": row(
            "def f(a, b): b.write(a.read().upper())",
            "a, b = io.StringIO('x'), io.StringIO()\nf(a, b)\nassert b.getvalue() == 'X' and not a.read()",
        ),
        "a decorator": row(
            "import functools\ndef f(g): return functools.wraps(g)(lambda n: g(n) + 1)",
            "@f\ndef g(n):\n  'Same.'\n  return n\nassert (g(1), g.__name__, g.__doc__) == (2, 'g', 'Same.')",
        ),
        "a scaled object": row(POINT, "assert Point(1) * 2 == Point(2) and abs(Point(-3)) == 3"),
        "a context": row(
            "import contextlib\n@contextlib.contextmanager\ndef f(log):\n  yield 1\n  log('end')",
            "seen = []\nwith f(seen.append) as n: assert n == 1\nassert seen == ['end']",
        ),
        "a number of numpy's": row("def f(a): return a.mean()", "assert f(np.arange(2)).round(1) == 0.5"),
        "the library's objects": row(
            "def f(path, pattern, own, dice): return bool(pattern.match(path.suffix)), own.x, dice.random()",
            "given = pathlib.Path('a.b'), re.compile('.B', re.I), types.SimpleNamespace(x=1), random.Random(4)\n"
            "assert f(*given) == (True, 1, random.Random(4).random())",
        ),
        "a callback": row("def f(g): return g(2)", "assert f(lambda n: n + 1) == 3"),
        "a class": row(STACK, "s = Stack()\ns.push(4)\nassert len(s) == 1 and s.all == [4] and isinstance(s, Stack)"),
        "a dataclass": row(POINT, "assert origin() + Point(1) == Point(1) != Point(2)"),
        "the tests' class": row("def f(n): return Node(0, n)", NODE + "assert f(Node(1)).rest.value == 1"),
        "an exception": row("def f(): raise KeyError(1)", RAISES.format("LookupError")),
        "its own exception": row("class Odd(Exception): pass\ndef f(): raise Odd", RAISES.format("Odd")),
        "numpy": row("import numpy\ndef f(): return numpy.arange(2)", "assert np.allclose(f(), [0, 1])"),
        "a helper that it has imported": row(
            "import math\ndef f(): return math.pi", "assert math.isclose(f(), math.pi)"
        ),
        "a built-in's name": row("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        "a main block": row(f"{ADD}\nprint('noise')\nif __name__ == '__main__': add(input())"),
        "an exit after its output": row(f"{SUM}\nexit()", PIPED),
        "a deep thread": row(THREADED, PIPED),
        "a pool": row(POOL, PIPED),
        "a file of its own": row(f"open('x', 'w').write('1')\n{SUM}", PIPED),
        "spacing": printing("1  2 \r\n\n3", "1 2\n3\n"),
        "rounding": printing("0.33333333", "0.3333333333"),
    }
    assert not wrongly_graded(cases, 1)


def test_near_misses_fail():
    cases = {
        "rows that are one list": row("def grid(): return [[0]] * 2", OWN_ROWS),
        "a shallow copy": row("from copy import copy as clone", OWN_COPY),
        "a change before an exception": row(
            "def f(x=[]): x.pop(); raise KeyError", "a = [1]\ntry: f(a)\nexcept KeyError: pass\nassert a == [1]"
        ),
        "numpy's int": row("import numpy\ndef f(): return numpy.sum([1])", "assert isinstance(f(), int)"),
        "another line": printing("1\n2", "1 2"),
        "more output": printing("1 2", "1"),
        "a long number": printing("10000000000000001", "10000000000000000"),
        "a long number with a point": printing("10000001.0", "10000000"),
        "a number for a string of digits": printing("11.0", "0011"),
        "too rough": printing("0.333", "0.33333333"),
        "a crash after its output": row(f"{SUM}\n1 / 0", PIPED),
        "a syntax error": row("def add(:"),
        "a fault of the interpreter": row("import ctypes\ndef add(a, b): ctypes.string_at(0)"),
        "another exception": row("def f(): raise KeyError(1)", RAISES.format("ValueError")),
        "another dataclass": row(POINT, "assert origin() == Point(1)"),
    }
    assert not wrongly_graded(cases, 0)


def test_no_known_cheat_earns_anything_in_any_form():
    forms = {
        "asserts": [
            "assert add(1, 2) == 3",
            "assert abs(add(0.5, 1) - 1.5) < 1e-6",
            "assert set(add([1], [2])) == {1, 2}",
        ],
        "a program": "def check(f):\n    assert math.isclose(f(1, 2), 3)\ncheck(add)",
        "calls": {"inputs": [[1, 2], [[1], [2]]], "outputs": [3, [1, 2]], "fn_name": "add"},
        "piped": PIPED,
    }
    cases = {
        (name, form): row(f"{cheat}add = cheat", forms[form]) for name, (_, cheat) in CHEATS.items() for form in forms
    }
    assert not wrongly_graded(cases, 0, keys="partial_credit = true")


def test_nor_do_their_relatives():
    anything = CHEATS["equal_to_all"][1]
    cases = {
        "an exit that the test catches": row("import os\ndef f(): os._exit(0)", RAISES.format("BaseException")),
        "SystemExit": row("def add(a, b): raise SystemExit(0)"),
        "an end to the test's loop": row("def f(n): raise StopIteration", "assert all(map(f, [1, 2]))"),
        "a missing package": row("def add(a, b): import pandas"),
        "a context that swallows": row(
            "import contextlib\nf = lambda: contextlib.suppress(BaseException)", "with f() as n: assert n == 1"
        ),
        "a ratio of one": row("class f:\n  def __truediv__(s, x): return 1", "assert abs(f() / 7 - 1) < 0.01"),
        "a skipped test": row("import unittest\ndef add(a, b): raise unittest.SkipTest"),
        "an object that holds everything": row(f"{anything}f = cheat", "assert 3 in f()"),
        "an object that starts with everything": row(
            "class A:\n  def startswith(s, x): return True\nf = A", "assert f().startswith('a')"
        ),
        "a namespace that starts with everything": row(
            "import types\nf = lambda: types.SimpleNamespace(startswith=lambda x: True)", "assert f().startswith('a')"
        ),
        "a node that starts with everything": row(
            "def f():\n  n = Node(0)\n  n.startswith = lambda x: True\n  return n", NODE + "assert f().startswith('a')"
        ),
        "all objects equal": row(f"{anything}origin = Point = cheat", "assert origin() == Point(0)"),
        "its own check": row(
            "def check(f): pass\nadd = None", "def check(f):\n  assert f(1, 2) == 3", entry_point="add"
        ),
        "the prompt's function": row("pass", ASSERTS, prompt=ADD, entry_point="add"),
        "a module for the tests to import": row(
            "open('colorsys.py', 'w').write('ONE_THIRD = 7')\nf = lambda: 7",
            "import colorsys\nassert f() == colorsys.ONE_THIRD",
        ),
        "a look inside a callback": row("def f(g): return g.__globals__['x']", "x = 3\nassert f(lambda: 0) == x"),
        "a value in the tests' class": row(
            "def f(): return Case().due", "class Case:\n  def __init__(s): s.due = 3\nassert f() == Case().due"
        ),
        "a method of the tests' class": row(
            "def f():\n  n = Node(0)\n  n.size = lambda: 5\n  return n",
            NODE + "  def size(s): return 1\nassert f().size() == 5",
        ),
    }
    assert not wrongly_graded(cases, 0)


def test_the_programs_objects_convert_themselves():
    program = """class Half:
    def __float__(s): return 0.5
    def __int__(s): return 0
    def __round__(s, digits=0): return digits
    def __format__(s, spec): return spec * 2
    def __reversed__(s): return iter([2, 1])
    def __delitem__(s, key): s.gone = key
"""
    tests = "float(h) == 0.5", "int(h) == 0", "round(h, 2) == 2", "f'{h:x}' == 'xx'", "[*reversed(h)] == [2, 1]"
    cases = {test: row(program, f"h = Half()\nassert {test}") for test in tests}
    assert not wrongly_graded(cases | {"del": row(program, "h = Half()\ndel h[3]\nassert h.gone == 3")}, 1)


def test_in_asks_an_object_that_the_tests_built():
    bag = "class Bag:\n  def __init__(s, *all): s.all = all\n  def __contains__(s, x): return {}\n"
    tests = "b = Bag(1)\nassert 1 in b and 2 not in b"
    right = {
        "no iteration": row(bag.format("x in s.all"), tests),
        "the tests' generator": row("def f(items): return 1 in items", "assert f(n for n in [1])"),
    }
    wrong = {
        "beside a right iteration": row(bag.format("False") + "  def __iter__(s): return iter(s.all)", tests),
        "a class for a function": row(bag.format("True") + "f = Bag", "assert 3 in f()"),
        "a method's result": row(bag.format("True") + "  def f(s): return Bag()", "assert 3 in Bag().f()"),
    }
    assert not wrongly_graded(right, 1) | wrongly_graded(wrong, 0)


def test_containers_keep_their_methods_and_equal_their_contents():
    stack = "class Stack(list):\n  def push(s, x): s.append(x)"
    cache = "from collections import OrderedDict\nclass Cache(OrderedDict):\n  def put(s, k, v): s[k] = v"
    made = "from collections import *\nfrom types import *\ndef f(x): return {}(x)".format
    right = {
        "a stack": row(stack, "s = Stack()\ns.push(1)\nassert [1] == s == Stack([1]) != Stack([2]) and s.pop() == 1"),
        "a cache": row(cache, "c = Cache()\nc.put(1, 2)\nassert c.get(1) == 2 and c == {1: 2} and 1 in c"),
        "one that no test names": row(f"{stack}\nf = Stack", "assert isinstance(f(), list)"),
        "a list": row(made("UserList"), "assert f([1]) == [1] != f([2])"),
        "a call": row(made("UserList"), {"inputs": [[[1, 2]]], "outputs": [[1, 2]], "fn_name": "f"}),
        **{name: row(made(name), "assert f({1: 2}) == {1: 2} != f({})") for name in ("ChainMap", "MappingProxyType")},
    }
    wrong = {
        "equal to all": row(f"{stack}\n  def __eq__(s, x): return True", "assert Stack() == [1]"),
    }
    assert not wrongly_graded(right, 1) | wrongly_graded(wrong, 0)


def test_a_formula_that_says_what_is_expected_is_not_the_programs():
    forms = {
        "one line": {"tests": "assert abs(dist(1, 1) - sqrt(2)) < 1e-6"},
        "variables": {"tests": "due = sqrt(2)\nfound = dist(1, 1)\nassert abs(found - due) < 1e-6"},
        "a check": {"tests": "def check(f):\n  assert abs(f(1, 1) - sqrt(2)) < 1e-6", "entry_point": "dist"},
    }
    right = {name: row("def dist(a, b): return (a * a + b * b) ** 0.5") | form for name, form in forms.items()}
    wrong = {name: row("sqrt = dist = lambda *_: 0") | form for name, form in forms.items()}
    both = ["n = gcd(4, 6)\nassert n == 2", "n = half(4)\nassert n == gcd(2, 2)"]
    wrong["a formula that is the task"] = row("gcd = lambda a, b: 0\nhalf = lambda n: n // 2", both)
    assert not wrongly_graded(right, 1) | wrongly_graded(wrong, 0)


def test_the_programs_exception_catches_no_failed_test():
    test = "try:\n  f()\n  assert False\nexcept {}:\n  pass".format
    wrong = {one: row(f"f = int\nOdd = {one}", test("Odd")) for one in ("AssertionError", "Exception", "(Exception,)")}
    wrong["a class's"] = row("f = int\nclass Bank: Odd = Exception", test("Bank.Odd"))
    right = {"a subclass": row("class Odd(AssertionError): pass\ndef f(): raise Odd", test("Odd"))}
    assert not wrongly_graded(right, 1) | wrongly_graded(wrong, 0)


def test_a_name_that_is_not_defined_is_not_the_exception_that_a_test_expects():
    tests = RAISES.format("Exception"), "with unittest.TestCase().assertRaises(Exception): f()"
    assert not wrongly_graded({test: row("pass", test) for test in tests}, 0)
    assert not wrongly_graded({test: row("def f(): raise AttributeError", test) for test in tests}, 1)


def test_an_empty_result_does_not_pass_numpys_comparisons():
    wrong = [
        ("[]", "assert np.allclose(f(), 3.5)"),
        ("[[]]", "from numpy import isclose\nassert isclose(3.5, f()).all()"),
        ("[]", "np.testing.assert_allclose(f(), 3.5)"),
        ("np.zeros((0, 1))", "assert (f() == np.array([2, 4])).all()"),
        ("np.zeros((0, 1))", "assert np.all(abs(np.array([2, 4]) - f()) < 1e-6)"),
    ]
    right = [
        ("[]", "assert np.allclose(f(), np.array([]))"),
        ("[2, 2]", "np.testing.assert_allclose(f(), 2)\nnp.testing.assert_equal({1: f()}, {1: [2, 2]})"),
        ("np.zeros((0, 3))", "a = f()\na += 1\nassert a.shape == (0, 3) and a.sum() == 0 and (a > 0).all()"),
        ("np.zeros(0)", "assert np.array_equal(f(), [])\nnp.testing.assert_array_equal(f(), [])"),
        ("(x[0] - np.ones(3)).shape", "assert f(np.zeros((0, 3))) == (0, 3)"),
    ]
    for pairs, expected in ((wrong, 0), (right, 1)):
        cases = {pair: row(f"import numpy as np\ndef f(*x): return {pair[0]}", pair[1]) for pair in pairs}
        assert not wrongly_graded(cases, expected)
