"""`transform`: the user's own function from a stored row to any number of rows."""

import ast
import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from sft_assets.core.errors import UserError, suggest
from sft_assets.recipe.source import SourceSpec
from sft_assets.rows.rules.base import Outcome, Rule, RuleFailed

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Transform(Rule):
    """Its outcome's value is a list of rows. A `trial` has a module of its own, and leaves no state to the build."""

    names = ("transform",)

    def __init__(self, spec: SourceSpec, trial: bool = False) -> None:
        self._path, _, self._name = str(spec.transform).rpartition(":")
        self._code = spec.transform_code
        module = (_run_module if trial else _run_module_once)(self._path, self._code)
        self._function = _find_function(module, self._path, self._name)

    @property
    def neighbours(self) -> list[str]:
        return _neighbours(self._path, self._code)

    def apply(self, value: dict[str, Any]) -> Outcome:
        given = _plain_copy(value)  # the function may change it, and a unit may be read twice
        try:
            result = self._function(given)
            results = result if isinstance(result, list | tuple | Iterator) else [result]
            rows = [_plain_copy(row) for row in results if row is not None]
        except (Exception, SystemExit) as error:
            raise RuleFailed(f"`transform` raised {_describe(error, self._path, self._code)}") from None
        for row in rows:
            if not isinstance(row, dict):
                problem = f"`{self._name}` in {self._path} returned {row!r:.60}"
                raise RuleFailed(f"{problem}, and `transform` takes a dict, a list of dicts or None.")
        if not rows:
            return Outcome(rows, left_out=f"`transform` returned {'None' if result is None else 'no rows'}")
        return Outcome(rows, edits=() if rows == [value] else self.names)


def _neighbours(path: str, code: bytes) -> list[str]:
    """Returns the modules that the user's file imports, and that lie beside it."""
    imported: set[str] = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported.add(node.module.partition(".")[0])
    folder = Path(path).parent
    return sorted(name for name in imported if (folder / f"{name}.py").exists() or any(folder.glob(f"{name}/*.py")))


def _run_module(path: str, code: bytes) -> ModuleType:
    """Runs the user's file as a module."""
    module = ModuleType(f"_sft_assets_transform_{hashlib.sha256(code).hexdigest()[:16]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    try:
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        place = f"{error.filename}, line {error.lineno}," if error.lineno else path
        raise UserError(f"`transform`: {place} is not Python: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        raise UserError(f"`transform`: loading its file raised {_describe(error, path, code)}") from None
    return module


_run_module_once = lru_cache(8)(_run_module)


def _find_function(module: ModuleType, path: str, name: str) -> Callable[[dict[str, Any]], Any]:
    function = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"`transform`: {path} has no function `{name}`. {suggest(name, own) if own else ''}".strip())
    return function


def _describe(error: BaseException, path: str, code: bytes) -> str:
    """Returns an exception's type and message, and the last line of the user's file that it passed through."""
    what = f"{type(error).__name__}: {error!s:.300}".removesuffix(": ")
    numbers = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
    if not numbers:
        return f"{what} ({path})"
    line = b"".join(code.splitlines()[numbers[-1] - 1 : numbers[-1]]).decode(errors="replace").strip()
    return f"{what}\n  at {path}, line {numbers[-1]}: {line:.200}{_advice(error, path, code)}"


def _advice(error: BaseException, path: str, code: bytes) -> str:
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] in ("", *_neighbours(path, code)):
        return "\n  The workers are sent this file alone. Move that code into it, or install it as a package."
    if isinstance(error, FileNotFoundError) and Path(path).parent.joinpath(str(error.filename)).exists():
        return "\n  A path is relative to where the build was started. Begin it with `Path(__file__).parent`."
    return ""


def _plain_copy(value: Any) -> Any:
    """Returns a deep copy, in which tuples are lists and NumPy's values are Python's."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict | Mapping):
        return {key: item if type(item) is str else _plain_copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_copy(item) for item in value]
    if hasattr(value, "to_dict") or hasattr(value, "tolist"):
        return _plain_copy(value.to_dict() if hasattr(value, "to_dict") else value.tolist())
    return value
