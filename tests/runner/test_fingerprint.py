import importlib.util
import itertools
import sys

import pytest

from forensics.runner.child.schema.fingerprint import fingerprint as fingerprint_of

CODE = """
import time
from pathlib import Path
from typing import Annotated, TypedDict
from langchain_core.tools import StructuredTool
from langgraph.prebuilt import InjectedState
from pydantic import BaseModel

HERE = Path(__file__)
STARTED = time.time()
RATES = {"low": 1}
RATES["high"] = 2
UNRELATED = 3

class State(TypedDict):
    tenant: str

class Arguments(BaseModel):
    amount: int

class Client:
    def pay(self):
        return "paid"

    def refund(self):
        return "refunded"

client = Client()

def rate():
    return RATES["low"]

def retried(times):
    def decorate(function):
        def wrapper(**arguments):
            return [function(**arguments) for _ in range(times)]
        return wrapper
    return decorate

@retried(4)
def pay(amount: int, state: Annotated[State, InjectedState]):
    return HERE, STARTED, amount * rate(), client.pay()

subject = StructuredTool.from_function(pay, description="Pay.", args_schema=Arguments)
"""


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    numbers = itertools.count()

    def digest_of(text):
        path = tmp_path / f"version_{next(numbers)}.py"
        path.write_text(text)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return fingerprint_of(module.subject)

    return digest_of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import time", "# moved down\n\n\nimport time"),
        ("UNRELATED = 3", "UNRELATED = 4"),
        ("tenant: str", "tenant: str\n    plan: str"),
        ('"refunded"', '"returned"'),
    ],
)
def test_a_change_elsewhere_keeps_the_digest(digest_of, old, new):
    assert digest_of(CODE) == digest_of(CODE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount * rate()", "amount + rate()"),
        ('return RATES["low"]', 'return RATES["high"]'),
        ('"high"] = 2', '"high"] = 5'),
        ("retried(4)", "retried(5)"),
        ("range(times)", "range(times + 1)"),
        ("amount: int\n", "amount: float\n"),
        ('"paid"', '"sent"'),
    ],
)
def test_a_change_in_anything_it_uses_changes_the_digest(digest_of, old, new):
    assert digest_of(CODE) != digest_of(CODE.replace(old, new))


def test_a_name_that_is_given_to_getattr_counts_as_written(digest_of):
    code = CODE.replace("client.pay()", 'getattr(client, "pay")()')
    assert digest_of(code) != digest_of(code.replace('"paid"', '"sent"'))
