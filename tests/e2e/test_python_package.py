"""What is installed: the command, the stubs, and the messages for what is missing."""

import ast
import inspect
import re
import shutil
import sys
from pathlib import Path

import pytest

import baton
import python_package
from checkpoints import MODELS
from outputs import generate
from python_package import PREFIX, finish, start
from server import ROOT, Server

python_package.require()


def test_the_tests_use_the_installed_package_of_the_projects_version():
    from baton import _native

    assert Path(baton.__file__).parent == PREFIX / "baton"
    assert (PREFIX / "baton/py.typed").exists()
    assert baton.__version__ == _native.version()
    assert f'version = "{baton.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_stubs_match_the_compiled_module():
    from baton import _native

    def arguments(function):
        signature = function.__doc__.splitlines()[0]
        return len(re.findall(r"\b(?:self|arg\d+): ", signature))

    stubs = ast.parse((PREFIX / "baton/_native.pyi").read_text()).body
    declared = {
        (node.name, method.name): len(method.args.posonlyargs + method.args.args)
        for node in stubs
        for method in (node.body if isinstance(node, ast.ClassDef) else [node])
        if isinstance(method, ast.FunctionDef)
    }
    compiled = {
        (name, method): arguments(function)
        for name, member in vars(_native).items()
        if not name.startswith("_")
        for method, function in (vars(member).items() if inspect.isclass(member) else [(name, member)])
        if not method.startswith("_")
        or (method == "__init__" and type(function).__name__ == "instancemethod")
    }
    assert declared == compiled


def test_every_public_class_and_method_has_a_docstring():
    import baton.bindings

    for module in (baton, baton.bindings, baton.bindings.executor):
        for name in module.__all__:
            member = getattr(module, name)
            assert member.__doc__ and not member.__doc__.startswith(f"{name}("), name
            for method, function in inspect.getmembers(member, inspect.isfunction):
                assert method.startswith("_") or function.__doc__, f"{name}.{method}"


@pytest.fixture
def moved(tmp_path):
    shutil.copytree(PREFIX, tmp_path / "site")
    return tmp_path / "site"


def test_the_command_serves_from_a_moved_package(moved, llama):
    prefix = [sys.executable, "-m"]
    with Server(MODELS / "llama", prefix=prefix, program="baton", env={"PYTHONPATH": moved}) as server:
        assert generate(server, [[5, 6]]) == generate(llama, [[5, 6]])
        assert Path(f"/proc/{server.pid}/exe").resolve() == moved / "baton/lib/baton"


def test_a_missing_system_library_is_named_with_its_package(moved):
    (library,) = (moved / "baton/lib").glob("libbaton.so*")
    library.write_bytes(library.read_bytes().replace(b"libzmq.so.5\0", b"libzmq.so.X\0"))
    for arguments in (["-m", "baton", "--version"], ["-c", "import baton.bindings"]):
        log = finish(start(*arguments, env={"PYTHONPATH": moved}), 1)
        assert "needs the system library libzmq.so.X" in log and "apt-get install libzmq3-dev" in log


def test_the_source_alone_has_the_trainer_and_says_what_the_rest_needs():
    program = "from baton.trainer import Server; import baton; baton.LLM('a')"
    log = finish(start("-S", "-B", "-c", program, env={"PYTHONPATH": ROOT / "engine/python"}), 1)
    assert "baton's compiled part is missing" in log


def test_a_failed_pip_build_lists_all_that_the_build_needs():
    needed = re.search(r"^build_packages=\((.*?)\)", (ROOT / "launch/setup.sh").read_text(), re.S | re.M)[1]
    message = re.search(r'after-failure = """(.*?)"""', (ROOT / "pyproject.toml").read_text(), re.S)[1]
    assert set(needed.split()) <= set(message.split())
