"""Which framework is calling. They change how data is read, and do not tell the dataset."""

import sys
from types import FrameType


def calling_frame(module: str, function: str | None = None) -> FrameType | None:
    """The innermost frame of a module whose name ends so. A forked child has its parent's frames too."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).endswith(module) and function in (None, frame.f_code.co_name):
            return frame
        frame = frame.f_back
    return None
