"""The layers of docs/development/architecture.md, and what `help()` shows of the package."""

import ast
import inspect
import pydoc
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import vcfast

ROOT = Path(vcfast.__file__).parent
MAY_IMPORT = {
    "_core": {"_C", "_version"},
    "_torch": {"_core"},
    "_sklearn": {"_core"},
    "onnx": {"_sklearn"},
    "_version": set(),
}


def imported_names(path, nodes=ast.walk):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in nodes(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = ""
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package) + "."
            names = (base + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith("vcfast."))


def test_the_two_faces_import_only_the_core():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        allowed = {layer} | MAY_IMPORT[layer]
        assert {name.split(".")[1] for name in imported_names(path)} <= allowed, path


def test_no_files_import_one_another_in_a_cycle():
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}
    }
    at_run_time = ast.iter_child_nodes  # which leaves out those for type checking
    imports = {
        module: {
            name if name in paths else name.rpartition(".")[0]
            for name in imported_names(path, at_run_time)
        }
        for module, path in paths.items()
    }
    assert set(TopologicalSorter(imports).static_order()) >= set(paths)


def test_a_training_script_loads_no_estimator_library():
    script = (
        "import sys, torch, vcfast; vcfast.VCLoss()(torch.eye(4), torch.arange(4) % 2);"
        "print({'sklearn', 'scipy', 'matplotlib', 'torch._dynamo'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT.parent, text=True)
    assert printed.strip() == "set()"


@pytest.mark.parametrize("name", sorted(set(vcfast.__all__) - {"__version__"}))
def test_help_describes_every_argument(name):
    public = getattr(vcfast, name)
    methods = [
        method
        for key, method in inspect.getmembers(public, inspect.isfunction)
        if (not key.startswith("_") or key == "__call__")
        and method.__globals__["__name__"].startswith("vcfast")
    ]
    for part in [public, *methods]:
        for argument in set(inspect.signature(part).parameters) - {"self"}:
            assert f"{argument}: " in part.__doc__, (part, argument)
    assert "torch 2." not in pydoc.render_doc(public)
