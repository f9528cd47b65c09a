"""One typed function for each pass, to build a `linfuse.Pipeline` from.

A function is named as its pass, with underscores, and takes the pass's options by keyword.
"""

from linfuse.passes import _linfuse, _upstream
from linfuse.passes._linfuse import *  # noqa: F403
from linfuse.passes._pass import Pass
from linfuse.passes._register import register
from linfuse.passes._remarks import Remark, remarks
from linfuse.passes._upstream import *  # noqa: F403

__all__ = ["Pass", "Remark", "register", "remarks"]
__all__ += _linfuse.__all__
__all__ += _upstream.__all__
