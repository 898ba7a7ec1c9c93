import ast
import inspect
import re
from pathlib import Path

import pytest

import sb3_maxent
from sb3_maxent import tabular

ROOT = Path(sb3_maxent.__file__).parent
MODULES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})
# Imports point down this list, which docs/architecture.md explains.
LAYERS = [
    "__main__", "tabular", "cli", "evaluation", "algorithms", "experiments", "integrations", "solvers", "rewards",
    "data", "common", "scripted",
]  # fmt: skip
PUBLIC = {name: getattr(module, name) for module in (sb3_maxent, tabular) for name in module.__all__}


def test_imports_point_one_way():
    for path in MODULES:
        own = LAYERS.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sb3_maxent."):
                assert LAYERS.index(node.module.split(".")[1]) >= own, f"{path} imports {node.module}"


def test_only_the_solvers_and_one_module_use_private_attributes_of_agents():
    users = [
        path for path in MODULES if re.search(r"\b(agent|model|policy|buffer|normalizer)\._[a-z]", path.read_text())
    ]
    assert [path for path in users if path.parent.name != "solvers"] == [ROOT / "integrations/sb3.py"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_documents_its_parameters(name):
    documented = re.findall(r":param (\w+):", PUBLIC[name].__doc__)
    parameters = [parameter for parameter in inspect.signature(PUBLIC[name]).parameters if parameter[0] != "_"]
    assert PUBLIC[name].__name__ == name and sorted(documented) == sorted(parameters)
