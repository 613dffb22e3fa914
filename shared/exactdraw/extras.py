"""The error for an optional dependency that is not installed."""

from importlib.util import find_spec


def require(module: str, *, extra: str) -> None:
    """Raise an `ImportError` that names `extra` unless `module` can be imported."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"This part of exactdraw needs {module}, which is not installed. "
            f'Install exactdraw with its "{extra}" extra: exactdraw[{extra}].',
            name=module,
        )
