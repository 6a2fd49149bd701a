"""The parts of the language that depend on the GPU's vendor."""

from . import cuda, libdevice

__all__ = ["cuda", "libdevice"]
