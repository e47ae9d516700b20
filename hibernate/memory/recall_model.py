"""A small embedding model that runs on this machine's processor."""

import importlib.util
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hibernate.errors import EmbedderFailed

MODEL = "Xenova/all-MiniLM-L6-v2"

_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
_FILES = ("onnx/model.onnx", "tokenizer.json")
_MAX_TOKENS = 256  # What the model's authors cut its input to.
_BATCH_SIZE = 16

_loaded: dict[str | None, tuple[Any, Any]] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class LocalEmbedder:
    """An embedder that runs all-MiniLM-L6-v2 on ONNX, for English text, with 384 dimensions.

    Each process loads the model once, at its first use. It is downloaded from Hugging Face the first time (90
    MB), unless `folder` has a copy of its files.
    """

    folder: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        _require_extra()

    def __call__(self, texts: list[str]) -> Any:
        import numpy

        session, tokenizer = _load(None if self.folder is None else os.fspath(self.folder))
        inputs, vectors = {wanted.name for wanted in session.get_inputs()}, dict[int, Any]()
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # For less padding.
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = by_length[start : start + _BATCH_SIZE]
            encoded = tokenizer.encode_batch([texts[index] for index in batch])
            ids = numpy.array([one.ids for one in encoded], numpy.int64)
            mask = numpy.array([one.attention_mask for one in encoded], numpy.int64)
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
            tokens = session.run(None, {name: given[name] for name in inputs})[0]
            summed = (tokens * mask[..., None].astype(numpy.float32)).sum(axis=1)
            vectors.update(zip(batch, summed / numpy.linalg.norm(summed, axis=1, keepdims=True), strict=True))
        return numpy.array([vectors[index] for index in range(len(texts))])


def _require_extra() -> None:
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise EmbedderFailed(
            f"LocalEmbedder needs {', '.join(missing)}. In the folder of hibernate's source, run: "
            'pip install ".[recall]"'
        )


def _load(folder: str | None) -> tuple[Any, Any]:
    """Return the model's session and tokenizer, which are loaded once for each folder."""
    with _loading:
        if folder not in _loaded:
            _require_extra()  # A worker gets this object by unpickling.
            # The libraries read these as they are imported.
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            import onnxruntime
            from tokenizers import Padding, Tokenizer, Truncation

            onnxruntime.disable_telemetry_events()
            model, vocabulary = (
                _download(name) if folder is None else _find(folder, name) for name in _FILES
            )
            tokenizer = Tokenizer.from_file(vocabulary)
            tokenizer.truncation, tokenizer.padding = Truncation(_MAX_TOKENS), Padding()
            options = onnxruntime.SessionOptions()
            # Its idle threads would otherwise spin, on the cores that the worker's other agents need.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            _loaded[folder] = session, tokenizer.compile()
        return _loaded[folder]


def _find(folder: str, name: str) -> str:
    if not (path := Path(folder, name).expanduser()).is_file():
        raise EmbedderFailed(f"There is no {name} in {folder}. Copy {' and '.join(_FILES)} of {MODEL} there.")
    return str(path)


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached copy comes first, since it made the stored vectors and needs no network.
    if isinstance(path := try_to_load_from_cache(MODEL, name), str):
        return path
    try:
        return str(hf_hub_download(MODEL, name))
    except Exception as error:
        raise EmbedderFailed(
            f"{name} of {MODEL} cannot be downloaded ({type(error).__name__}). Check the network, or copy "
            f"{' and '.join(_FILES)} to a folder and pass LocalEmbedder(folder)."
        ) from error
