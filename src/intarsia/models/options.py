"""The types of the options that several networks share. `resolve_options` enforces their limits."""

from typing import Annotated, Literal

from pydantic import Field

OutputStride = Literal[8, 16, 32]  # input pixels for each of the deepest features
Share = Annotated[float, Field(ge=0, lt=1)]
Rates = tuple[Annotated[int, Field(ge=1, le=256)], ...]  # dilations
Width = Annotated[int, Field(ge=1, le=2048)]  # a number of channels
