"""A small real model that needs no key: SmolLM2 on Ollama, on loopback. It is for trying things out."""

import fcntl
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loopplan.base.errors import ApiError
from loopplan.cli.folders import cache_folder
from loopplan.cli.output import say
from loopplan.cli.stack.daemon import HOST, Daemon, Executable, accepts, free_port

OLLAMA = Executable("ollama", "ollama * cpu*", "https://ollama.com/download")
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
DOWNLOADS = f"Ollama from conda-forge, and {REPOSITORY} (about 700 MB) from Hugging Face"
"""What the first start fetches."""

_NAME = "smollm2-360m"
_FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "special_tokens_map.json"]
# Imported weights come without a chat template. A model this small can ramble, hence the cap on its answers.
_MODELFILE = '''FROM "{weights}"
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 8192
PARAMETER num_predict 400
PARAMETER repeat_penalty 1.1
'''


def _home() -> Path:
    return cache_folder() / "local-model"


def is_downloaded() -> bool:
    return (_home() / _NAME).exists()


@contextmanager
def local_model(folder: Path) -> Iterator[dict[str, str]]:
    """Serve the model for the length of the block, logging to the folder. Yields the settings that select it."""
    if not is_downloaded():
        say(f"The local model needs, once: {DOWNLOADS}.", error=True)
    binary, port = OLLAMA.find(), free_port()
    try:
        for needed in (folder, _home()):
            needed.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ApiError(500, "folder.unusable", f"cannot keep data in {error.filename}: {error.strerror}") from None
    env = {
        "OLLAMA_HOST": f"{HOST}:{port}",
        "OLLAMA_MODELS": str(_home() / "models"),
        "OLLAMA_NO_CLOUD": "1",
        # Another loopplan may be importing into the same folder.
        "OLLAMA_NOPRUNE": "1",
        # It keeps a key pair in the home folder, which may belong to the user's own Ollama.
        "HOME": str(_home()),
    }
    server = Daemon("ollama", folder)
    server.start([binary, "serve"], env)
    try:
        server.wait_until(lambda: accepts(port))
        with (_home() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_downloaded():
                _import_weights(binary, env)
        yield {
            # Ollama's own API takes a schema as it is. OpenAI's strict form would make the model fill in every key.
            "LOOPPLAN_MODEL": f"ollama_chat/{_NAME}",
            "LOOPPLAN_MODEL_API_BASE": f"http://{HOST}:{port}",
            "LOOPPLAN_MODEL_API_KEY": "none",
            "LOOPPLAN_MODEL_JSON_SCHEMA": "true",
            "LOOPPLAN_MODEL_STREAM": "true",
            "LOOPPLAN_MODEL_TOOLS": "false",
            # Sampling makes a model this small wander off the question.
            "LOOPPLAN_MODEL_PARAMS": '{"temperature": 0}',
        }
    finally:
        server.stop(seconds=5)


def _import_weights(binary: Path, env: dict[str, str]) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    weights = _home() / "weights"
    try:
        # Into a plain folder: Ollama refuses the links of Hugging Face's own cache.
        snapshot_download(REPOSITORY, allow_patterns=_FILES, local_dir=weights)
    except Exception as error:
        raise ApiError(503, "model.download_failed", f"cannot download {REPOSITORY}: {error}") from None
    modelfile = _home() / "Modelfile"
    modelfile.write_text(_MODELFILE.format(weights=weights))
    say("Importing the model into Ollama", error=True)
    # On a terminal, Ollama draws its own progress bars.
    shown = None if sys.stderr.isatty() else subprocess.PIPE
    command: list[str | Path] = [binary, "create", _NAME, "--file", modelfile]
    created = subprocess.run(command, env=os.environ | env, stdout=shown, stderr=shown, text=True)
    if created.returncode:
        raise ApiError(500, "program.failed", f"Ollama could not import the model. {(created.stderr or '')[-500:]}")
    (_home() / _NAME).touch()
    shutil.rmtree(weights)
