"""One download from the real Hugging Face, cut and resumed. Run it as `make test-weights`."""

import hashlib

import pytest

from launcher.library.hub import transfer
from launcher.library.hub.references import Reference
from launcher.library.hub.repository import Repository

pytestmark = pytest.mark.real_weights


def test_a_real_file_is_resumed_checked_and_cached(tmp_path):
    remote, sizes = Repository(Reference("HuggingFaceTB/SmolLM2-135M-Instruct")), []
    files = [it for it in remote.files() if it.name in ("config.json", "model.safetensors")]

    def cut_half_way(file, completed):
        if file is files[1] and completed > file.size / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfer.download(remote, files, tmp_path, cut_half_way)
    snapshot = transfer.download(remote, files[1:], tmp_path, lambda _, it: sizes.append(it))
    assert min(sizes) > files[1].size / 2
    assert hashlib.sha256((snapshot / files[1].name).read_bytes()).hexdigest() == files[1].checksum
    assert (snapshot / "config.json").stat().st_size == files[0].size
