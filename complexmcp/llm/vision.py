"""This module finds out whether a model can see images: by its name, or else by showing it one."""

import asyncio
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

from pydantic_ai.messages import BinaryImage, ModelRequest, UserPromptPart

from complexmcp.core.agent import ToolResult, ToolSpec, declares_images
from complexmcp.core.content import list_images
from complexmcp.core.errors import FatalConfigError
from complexmcp.core.images import Drawing
from complexmcp.llm.models import Model, ModelError, NoVision

PROBE_NUMBER = "472"

_WITHOUT_VISION = re.compile(
    r"[:/](gpt-3\.5|gpt-4(-0314|-0613|-32k|$)|o[13]-mini|o1-preview|gpt-oss|llama-?3\.[13]\b)"
)
_WITH_VISION = re.compile(
    r"anthropic:claude-|google:gemini-|xai:grok-4|openai:(gpt-(4o|4\.1|[5-9])|o[134](-|$))"
)
_passed: list[Model] = []
"""The models that have read the probe in this process."""


class ImageGuard:
    """This guard decides what becomes of an episode whose model cannot see a tool's images.

    A tool that is declared to return images stops the run. Any other gives a warning.
    """

    def __init__(self, model_name: str, *, can_see: bool) -> None:
        self.can_see = can_see
        self._model_name = model_name
        self._declared_tool: str | None = None
        self._has_warned = False

    def check(self, tool: str, spec: object, result: ToolResult) -> None:
        if not list_images(result.content):
            return
        if result.raw is None or (isinstance(spec, ToolSpec) and declares_images(spec)):
            self._declared_tool = tool
        if not self.can_see:
            self.go_without()

    def go_without(self) -> None:
        self.can_see = False
        if self._declared_tool:
            raise NoVision(
                f"{self._model_name} cannot see the images that {self._declared_tool} returns. "
                "Use a model with vision"
            )
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._model_name} takes no images, so it gets a placeholder for each that a "
                "tool returns, and is scored on the text alone",
                stacklevel=1,
            )


def explain_no_vision(name: str) -> str | None:
    """Return why a model of this name cannot see, if that is known."""
    return "it is a text-only model" if _WITHOUT_VISION.search(name) else None


def explain_failed_probe(model: Model) -> str | None:
    """Return why a model cannot see, or None if it can. An unknown one is asked to read a number.

    It must read it right, since some servers drop an image and say nothing.
    """
    if _WITH_VISION.match(model.name) or model in _passed:
        return None
    try:
        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            reply = thread.submit(asyncio.run, model.reply([_make_probe()])).result()
    except NoVision as error:
        return f"it refused a test image ({error})"
    except FatalConfigError:
        raise
    except ModelError as error:
        raise _make_inconclusive(model, str(error)) from None
    if PROBE_NUMBER in (answer := reply.response.text or ""):
        _passed.append(model)
        return None
    if reply.response.finish_reason == "length":
        raise _make_inconclusive(model, "its reply was cut off at max_tokens")
    return f"it read the {PROBE_NUMBER} in a test image as {answer[:80]!r}"


def _make_probe() -> ModelRequest:
    from complexmcp.core.raster import encode

    drawing = Drawing(224, 112)
    drawing.text(112, 56, PROBE_NUMBER, size=64, font="bold", align="centre")
    data, media_type = encode(drawing.finish())
    question = "What number is in this image? Answer with its digits alone."
    return ModelRequest([UserPromptPart([question, BinaryImage(data, media_type=media_type)])])


def _make_inconclusive(model: Model, cause: str) -> FatalConfigError:
    return FatalConfigError(
        f"could not find out whether {model.name} can see images ({cause}); "
        "set vision=true to skip the test"
    )
