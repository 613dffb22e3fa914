"""Giving each site's draws their dtype back, after `MCMC` has joined all sites in one tensor."""

from typing import Any

import torch

from exactdraw_pyro import private


class Restore:
    """Stands in for a site's transform, whose `inv` is the last thing that `MCMC.run` calls."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def __call__(self, value: torch.Tensor) -> torch.Tensor:
        return value

    def inv(self, value: torch.Tensor) -> torch.Tensor:
        value = value.to(self._dtype)
        return value.as_subclass(_Integers) if self._dtype == torch.int64 else value


class _Integers(torch.Tensor):
    """Integer draws, which can index a model, and also have the moments that `summary` takes."""

    @classmethod
    def __torch_function__(cls, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if fn in (torch.Tensor.mean, torch.Tensor.var, torch.Tensor.std):
            args = (args[0].as_subclass(torch.Tensor).to(torch.get_default_dtype()), *args[1:])
        with private.without_subclasses():
            result = fn(*args, **(kwargs or {}))
            are_draws = torch.is_tensor(result) and result.ndim > 0 and result.dtype == torch.int64
            return result.as_subclass(cls) if are_draws else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()
