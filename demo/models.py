"""Gets a small real model, as two GGUF files."""

from pathlib import Path

from huggingface_hub import snapshot_download

from demo.convert import FILES, convert

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(__file__).parents[1] / ".cache"
QUANTISED_BY_FILE = {"smollm2-135m-f16.gguf": False, "smollm2-135m-q8_0.gguf": True}


def prepare() -> Path:
    """Returns their folder."""
    folder = CACHE / "models"
    folder.mkdir(parents=True, exist_ok=True)
    missing = [name for name in QUANTISED_BY_FILE if not (folder / name).exists()]
    if not missing:
        return folder
    print(f"Downloading {REPOSITORY} (270 MB)", flush=True)
    download = CACHE / "huggingface"
    checkpoint = Path(snapshot_download(REPOSITORY, allow_patterns=list(FILES), cache_dir=download))
    for name in missing:
        print(f"Writing {name}", flush=True)
        convert(checkpoint, folder / name, QUANTISED_BY_FILE[name])
    return folder
