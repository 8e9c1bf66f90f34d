"""This module ranks tools by meaning, with a sentence-embedding model run through ONNX."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from complexmcp.core.agent import ToolSpec
from complexmcp.core.errors import FatalConfigError, needs_extra
from complexmcp.sim import watchdog

MODEL = "Xenova/all-MiniLM-L6-v2"
VARIABLE = "COMPLEXMCP_EMBEDDINGS"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256
_CACHED_TEXTS = 16_384


def by_embeddings(tools: Sequence[ToolSpec], query: str, k: int) -> list[ToolSpec]:
    """Return the `k` tools that are nearest to the query in meaning.

    One whose name is the query comes first, and ties go by name. This blocks, so the simulated
    clock stands still; nor does it count against `wall_s`.
    """
    scores = measure_similarity(query, [_describe(tool) for tool in tools])
    similarity = {tool.name: score for tool, score in zip(tools, scores, strict=True)}
    ranked = sorted(tools, key=lambda tool: (tool.name != query, -similarity[tool.name], tool.name))
    return ranked[: max(0, k)]


def embed(texts: Sequence[str]) -> list[list[float]]:
    """Return a unit vector for each text, from the model that `by_embeddings` uses."""
    return [vector.tolist() for vector in _compute_vectors(texts)]


def measure_similarity(query: str, texts: Sequence[str]) -> list[float]:
    """Return the cosine similarity of each text to the query."""
    wanted, *vectors = _compute_vectors([query, *texts])
    return [float(vector @ wanted) for vector in vectors]


def _compute_vectors(texts: Sequence[str]) -> list[NDArray[np.float64]]:
    wall = watchdog.current.get(None)
    with wall.paused() if wall else nullcontext():
        encoder = _load_encoder(os.environ.get(VARIABLE) or MODEL)
        return [encoder.vector(text) for text in texts]


@lru_cache(maxsize=_CACHED_TEXTS)
def _describe(tool: ToolSpec) -> str:
    """Return the text that BM25 reads too. It has no hints, which are alike for every tool."""
    summary = tool.description.removesuffix(" ".join(tool.error_handling_hints))
    summary = summary.replace(f"Rate limit: {tool.rate_limit} calls a minute.", "").strip()
    arguments = ", ".join(tool.input_schema.get("properties", {}))
    return f"{tool.name}: {summary} {arguments}".replace("_", " ")


class _Encoder:
    """The encoder turns text into vectors.

    It takes one text at a time on one thread, so that no vector depends on a batch or a core count.
    """

    def __init__(self, tokenizer: Path, model: Path) -> None:
        with needs_extra("embeddings"):
            import onnxruntime  # type: ignore[import-untyped]
            from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no narrower common class.
            cause = " ".join(str(error).split())
            raise FatalConfigError(
                f"cannot load the model in {tokenizer.parent}: {cause}"
            ) from None
        self._truncation = Truncation(_MAX_TOKENS)
        self.vector = lru_cache(maxsize=_CACHED_TEXTS)(self._embed)

    def _embed(self, text: str) -> NDArray[np.float64]:
        """Return the mean of the tokens' vectors, at unit length."""
        text = text.encode(errors="replace").decode()  # A model's query can hold half a surrogate.
        encoding = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        ids = np.array([encoding.ids], dtype=np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        feed = {each.name: known[each.name] for each in self._session.get_inputs()}
        total: NDArray[np.float64] = self._session.run(None, feed)[0][0].sum(0, dtype=np.float64)
        return total / (np.linalg.norm(total) or 1.0)


@cache
def _load_encoder(source: str) -> _Encoder:
    if not (folder := Path(source)).is_dir():
        return _Encoder(*_download(source))
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise FatalConfigError(f"{VARIABLE}: {folder} has no {missing[0]}")
    return _Encoder(*(folder / name for name in _FILES))


def _download(repository: str) -> list[Path]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs_extra("embeddings"):
        from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(repository, name)) for name in _FILES]
    except (OSError, ValueError) as error:
        raise FatalConfigError(
            f"{repository} is not a folder, and Hugging Face did not supply it "
            f"({type(error).__name__}); set {VARIABLE} to a folder with {' and '.join(_FILES)}"
        ) from None
