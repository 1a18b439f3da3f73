"""Finds a framework on the call stack. Some change how data is read, and do not tell the dataset."""

import sys
from types import FrameType


def calling_frame(module: str, function: str | None = None) -> FrameType | None:
    """The innermost frame whose module's name ends in `module`. A fork keeps its parent's frames."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).endswith(module) and function in (None, frame.f_code.co_name):
            return frame
        frame = frame.f_back
    return None
