import pytest

from forensics.core.errors import NotFoundError
from forensics.core.paths import covers, locate, look_up, parse_path, path_text
from forensics.core.values import TYPE, Typed, plain

STATE = {"cart": {"items": [{"sku": "a"}, {"sku": "b"}]}, "files": {"notes.md": None}, "by_year": {2026: 1, "7": 2}}


def test_a_path_reads_back_as_it_is_written():
    assert parse_path(" cart.items[0].sku ") == parse_path("cart.items.0.sku") == ("cart", "items", 0, "sku")
    assert path_text(parse_path("cart.items[-1].007")) == "cart.items[-1].007"


@pytest.mark.parametrize(
    ("text", "value"), [("cart.items[-1].sku", "b"), ("files.notes.md", None), ("by_year.2026", 1), ("by_year[7]", 2)]
)
def test_looking_up(text, value):
    assert look_up(STATE, parse_path(text)) == value


@pytest.mark.parametrize(
    ("text", "said"),
    [("basket", "The state has `cart`"), ("cart.items[2]", "has 2 items"), ("cart.items[0].sku.x", "no parts")],
)
def test_a_path_that_leads_nowhere_says_what_is_there(text, said):
    with pytest.raises(NotFoundError, match=said):
        look_up(STATE, parse_path(text))


def test_only_the_last_key_may_be_new():
    assert locate(STATE, parse_path("cart.items[-1].qty"), may_add=True) == ("cart", "items", 1, "qty")
    with pytest.raises(NotFoundError):
        locate(STATE, parse_path("cart.coupon.code"), may_add=True)


def test_a_pattern_covers_its_path_and_all_below():
    path = "cart.items[0].sku"
    assert all(covers(pattern, path) for pattern in ("*", "cart", "cart.items.0", "cart.items[*].sku", "c*", "*.sku"))
    assert not any(covers(pattern, path) for pattern in ("", "car", "cart.items[1]", "*.sk", f"{path}.x", "items*"))


def test_plain_data_names_no_class():
    order = Typed({TYPE: "shop.Order", "tier": Typed({TYPE: "shop.Tier", "value": "gold"}), "lines": [{1: True}]})
    assert plain(order) == {"tier": "gold", "lines": [{"1": True}]}
