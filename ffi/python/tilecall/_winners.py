"""What tuning found, and the winners that the user pins. The runtime keeps both."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import _native
from ._lru import Lru

if TYPE_CHECKING:
    from ._autotune import Config

Contender = tuple[str, _native.Prepared]
"""A launch, with the name of its configuration."""

epoch = 0
"""How often the pins have changed. Whatever remembers a choice of configuration keys it on this."""
are_pinned = False

_is_traced = False
"""Whether JAX may hold a trace that was made with the pins as they are."""

# By kernel and key: why each configuration that the runtime never saw was left out.
_rejections: Lru[Mapping[str, str]] = Lru(16384)


class Trial(NamedTuple):
    config: str
    seconds: float | None
    """The time of one launch, unless the configuration was rejected or had no rival."""
    rejection: str | None


class Tuning(NamedTuple):
    """How a kernel's configurations fared, for one key on one model of device. Print it."""

    kernel: str
    key: str
    device: str
    winner: str
    trials: tuple[Trial, ...]
    code: str
    """Tells apart the kernels, and the specialisations of one, that share a name and a key."""

    def pin(self, config: "Config | str | None" = None) -> None:
        """Fixes the winner, or another configuration that ran, for this key and device."""
        chosen = self.winner if config is None else str(config)
        usable = [trial.config for trial in self.trials if trial.rejection is None]
        if chosen not in usable:
            listed = "".join(f"\n  {each}" for each in usable)
            raise ValueError(f"kernel `{self.kernel}` did not run with `{chosen}`, only:{listed}")
        _native.pin(self.kernel, self.key, self.device, self.code, chosen)
        _note_change(pinned=True)

    def __str__(self) -> str:
        return _native.tabulate(self)


def tunings() -> list[Tuning]:
    """What this process has timed or read from the disk cache, the oldest first.

    A call under `jax.jit` is tuned when it first runs, so wait for its result.
    """
    found = []
    for kernel, key, device, winner, rows, code in _native.tunings():
        trials = {row[0]: Trial(*row) for row in rows} or {winner: Trial(winner, None, None)}
        for config, reason in (_rejections.get((kernel, key)) or {}).items():
            trials.setdefault(config, Trial(config, None, reason))
        found.append(Tuning(kernel, key, device, winner, tuple(trials.values()), code))
    return found


def save_winners(path: str | os.PathLike[str]) -> int:
    """Writes the pinned winners and those of `tunings()` to a JSON file, and counts them."""
    return _native.save_winners(path)


def load_winners(path: str | os.PathLike[str], *, device: str | None = None) -> int:
    """Pins the winners in a file, each for the model of device that it names, and counts them.

    With `device`, that model's winners are pinned for every device.
    """
    count = _native.load_winners(path, device)
    _note_change(pinned=True)
    return count


def unpin_winners() -> None:
    """Forgets every pin."""
    _native.unpin_all()
    _note_change(pinned=False)


def _note_change(pinned: bool) -> None:
    global epoch, are_pinned, _is_traced
    epoch, are_pinned = epoch + 1, pinned
    # A trace holds the candidates and the XLA target that the pins of its time gave.
    if _is_traced:
        _is_traced = False
        sys.modules["jax"].clear_caches()


def note_rejections(
    kernel: str, key: str, reasons: Mapping[str, str], others: Sequence[Contender]
) -> None:
    if reasons:
        _rejections.put((kernel, key), reasons)
        if len(others) == 1:
            _native.note_unopposed(key, others[0], _device(others[0][1]))


def find_pinned(kernel: str, key: str, contenders: Sequence[Contender]) -> int | None:
    """The position of the pinned winner, if there is one. No cache has a say in it."""
    global _is_traced
    first = contenders[0][1]
    _is_traced |= first.is_for_xla
    if not are_pinned:
        return None
    position, absent = _native.pinned(key, contenders, _device(first))
    if absent is not None:
        warnings.warn(
            f"`{absent}` is pinned for kernel `{kernel}` with {key}, but is not among its usable "
            "configurations; the pin is ignored",
            stacklevel=2,
        )
    return position


def _device(prepared: _native.Prepared) -> str:
    return jax_device() if prepared.is_for_xla else _native.device_name(prepared)


def jax_device() -> str:
    """A trace does not know where it will run, so it takes the pins of JAX's default device."""
    jax = sys.modules["jax"]
    device = jax.config.jax_default_device
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return _native.device_name(None) if device.platform == "cpu" else str(device.device_kind)
