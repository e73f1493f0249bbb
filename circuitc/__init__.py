"""Compile threshold and ReLU circuits to exact ReLU networks, and simulate them exactly.

The names in `__all__` are the public interface. Every module below this one is private.
"""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so a program pays only for its own.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
