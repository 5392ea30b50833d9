"""The project of the night, its ten tasks, and what the scripted agent writes for each."""

from typing import NamedTuple

PROJECT = {
    ".gitignore": ".env\n.venv/\n__pycache__/\n",
    ".worktreeinclude": ".env\n",
    "shop/__init__.py": 'EXTRAS = ["basket"]\n',
    "tests/__init__.py": "",
    "tests/test_settings.py": (
        "import pathlib\nimport unittest\n\n\nclass Settings(unittest.TestCase):\n    def test_currency(self):\n"
        '        self.assertIn("CURRENCY=", pathlib.Path(".env").read_text())\n'
    ),
}
SECRETS = {".env": "CURRENCY=EUR\n"}
UNPUSHED = {"shop/money.py": "def percent(cents, rate):\n    return cents * rate // 100\n"}
"""Only the laptop has this, and each task needs it."""


class Item(NamedTuple):
    name: str
    text: str
    formula: str = ""
    """What its function makes of a price in `cents`. Without one, the agent gives up."""
    of_1000: int = 0
    first_formula: str = ""
    """A mistake that the agent makes at first."""
    is_extra: bool = False
    """It joins a list that another task changes at the same time."""
    forgets_docstring: bool = False
    after: str = ""


BACKLOG = (
    Item("shipping", "Offer shipping for 4.90", "cents + 490", 1490, is_extra=True),
    Item("wrapping", "Offer gift wrapping for 2.00", "cents + 200", 1200, is_extra=True),
    Item("discount", "Give members 10% off", "cents - percent(cents, 10)", 900),
    Item("tip", "Suggest a tip of 5%", "percent(cents, 5)", 50, first_formula="percent(cents, 50)"),
    Item("coupon", "Take a coupon of 3.00 off", "max(cents - 300, 0)", 700, forgets_docstring=True),
    Item("cards", "Charge cards through the bank"),
    Item("tax", "Work out 19% tax", "percent(cents, 19)", 190),
    Item("invoice", "Put the tax on the invoice", "cents + tax(cents)", 1190, after="tax"),
    Item("points", "Award a point for each euro", "cents // 100", 10),
    Item("deposit", "Ask for a deposit of 20%", "percent(cents, 20)", 200),
)


def files_for(item: Item, *, is_first_try: bool) -> dict[str, str]:
    name = item.name
    imports = "from shop.money import percent\n"
    if item.after:
        imports += f"from shop.{item.after} import {item.after}\n"
    docstring = "" if is_first_try and item.forgets_docstring else f'    """{item.text}."""\n'
    formula = (is_first_try and item.first_formula) or item.formula
    return {
        f"shop/{name}.py": f"{imports}\n\ndef {name}(cents):\n{docstring}    return {formula}\n",
        f"tests/test_{name}.py": (
            f"import unittest\n\nfrom shop.{name} import {name}\n\n\nclass Price(unittest.TestCase):\n"
            f"    def test_{name}(self):\n        self.assertEqual({name}(1000), {item.of_1000})\n"
        ),
    }
