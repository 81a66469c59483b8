"""Finding, downloading and unpacking a release, against a stand-in for GitHub on loopback."""

import hashlib
import os
import platform
import random
import sys
from tarfile import CHRTYPE, LNKTYPE, SYMTYPE

import pytest

from launcher.backends import builds, download, install, machine, records
from launcher.errors import LauncherError
from launcher.host import gpus
from launcher.host.gpus import Gpu
from tests.support.releases import LEMONADE, LLAMA_CPP, tar, zipped

SERVER = b"#!/bin/sh\necho 'version: 0.1.1-dev (build 10470, commit 34af94cd9)' >&2\n"
WEIGHT = random.Random(0).randbytes(300_000)
SYCL = "llama-b{}-bin-ubuntu-sycl-fp16-x64.tar.gz"
ARCHIVE = tar(("llama-b10470/llama-server", SERVER), ("llama-b10470/libggml.so", WEIGHT))
HALO = {"gfx_target_version": 110501, "simd_count": 80, "location_id": 0xC500}
RX_7600 = {"gfx_target_version": 110002, "simd_count": 64, "location_id": 0x0300}


@pytest.fixture
def place(installed, monkeypatch):
    monkeypatch.setattr(download, "_PAUSE", 0)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(sys, "platform", "linux")

    def place(kind, source="", number=None, sha256="", **environment):
        order = install.Order(kind, number, str(source), sha256, environment, place.said.append)
        with install.exclusively():
            return install.place(order)

    place.said = []
    return place


@pytest.fixture
def amd_box(tmp_path, monkeypatch):
    def describe(*nodes, vulkan=True):
        for index, node in enumerate([{"gfx_target_version": 0, "cpu_cores_count": 32}, *nodes]):
            (folder := tmp_path / f"sys/class/kfd/kfd/topology/nodes/{index}").mkdir(parents=True)
            (folder / "properties").write_text("".join(f"{k} {v}\n" for k, v in node.items()))
        (drivers := tmp_path / "usr/share/vulkan/icd.d").mkdir(parents=True)
        (drivers / ("radeon_icd.x86_64.json" if vulkan else "lvp_icd.x86_64.json")).touch()
        cards = [
            Gpu("amd", "", is_unified=it is HALO, address=f"0000:{it['location_id'] >> 8:02x}:00.0")
            for it in nodes
        ]
        monkeypatch.setattr(gpus, "ROOT", tmp_path)
        monkeypatch.setattr(gpus, "read", lambda: cards)

    return describe


def left_in(folder):
    return sorted(it.name for it in folder.iterdir() if it.name != ".lock")


def test_the_newest_release_that_has_the_file_is_taken(place, github, installed):
    for number in (10469, 10470):
        github.publish(LLAMA_CPP, f"b{number}", SYCL.format(number), ARCHIVE)
    github.publish(LLAMA_CPP, "b10471", SYCL.format(10471).replace("fp16", "fp32"), b"other")
    github.publish(LLAMA_CPP, "b10472", SYCL.format(10472), b"half", state="open")
    github.publish(LLAMA_CPP, "v0.3.0", "nightly-tag.txt", b"b10470")
    assert place("sycl") == ("sycl-10470", hashlib.sha256(ARCHIVE).hexdigest())
    assert (installed / "sycl-10470/bin/libggml.so").read_bytes() == WEIGHT
    assert builds.discover(None) == []  # It has yet to pass its self-check.
    assert place("sycl", number=10469).name == "sycl-10469"
    with pytest.raises(LauncherError, match=r"(?s)has no llama-b1-bin.*sycl: \{binary: /path/to/"):
        place("sycl", number=1)
    github.status = 403
    with pytest.raises(LauncherError, match="hourly limit"):
        place("sycl")


@pytest.mark.parametrize(
    ("nodes", "override", "family"),
    [
        ([HALO], "", "gfx1151"),
        ([HALO, RX_7600], "", "gfx110X"),
        ([RX_7600 | {"gfx_target_version": 90010}], "", "gfx90a"),
        ([RX_7600 | {"gfx_target_version": 100305}], "10.3.0", "gfx103X"),
    ],
)
def test_rocm_comes_from_lemonade_for_the_cards_target(
    place, github, installed, amd_box, nodes, override, family
):
    amd_box(*nodes)
    for each in ("gfx1151", "gfx1150", "gfx110X", "gfx103X", "gfx90a"):
        for system in ("windows", "ubuntu"):
            data = zipped(("llama-server", SERVER), ("target", f"{system} {each}".encode()))
            github.publish(LEMONADE, "b1250", f"llama-b1250-{system}-rocm-{each}-x64.zip", data)
    assert place("rocm", HSA_OVERRIDE_GFX_VERSION=override).name == "rocm-1250"
    assert (installed / "rocm-1250/bin/target").read_text() == f"ubuntu {family}"
    assert os.access(installed / "rocm-1250/bin/llama-server", os.X_OK)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [([], "no AMD GPU shows"), ([RX_7600 | {"gfx_target_version": 90006}], "rocm-gfx906-x64")],
)
def test_a_card_without_a_rocm_build_is_sent_to_vulkan(place, amd_box, nodes, cause):
    amd_box(*nodes)
    with pytest.raises(LauncherError, match=f"{cause}.*Install vulkan"):
        place("rocm")


@pytest.mark.parametrize(
    ("nodes", "vulkan", "kind"),
    [
        ([], True, "cpu"),
        ([HALO], True, "vulkan"),
        ([HALO], False, "rocm"),
        ([RX_7600 | {"gfx_target_version": 90010}], True, "rocm"),
        ([RX_7600 | {"gfx_target_version": 90006}], False, "vulkan"),
    ],
)
def test_auto_picks_the_kind_for_the_box(place, amd_box, monkeypatch, nodes, vulkan, kind):
    amd_box(*nodes, vulkan=vulkan)
    assert machine.best_kind() == kind
    monkeypatch.setattr(gpus, "read", lambda: [Gpu("intel", ""), Gpu("nvidia", "")])
    assert machine.best_kind() == "cuda"


def test_a_cut_download_resumes_at_once_or_at_the_next_command(place, github, installed, tmp_path):
    github.publish(LLAMA_CPP, "b10470", SYCL.format(10470), ARCHIVE)
    github.cuts = [1000, 2000, 0, 0, 0, 0]
    with pytest.raises(LauncherError, match=r"broke off.*resumes it"):
        place("sycl")
    assert left_in(installed) == []
    assert place("sycl").name == "sycl-10470"
    assert github.starts == [0, 1000, *[3000] * 5]
    assert left_in(tmp_path / "CACHE/llama-launcher/downloads") == []


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_cut_download_that_cannot_resume_starts_over(place, github, installed, has_checksum):
    fields = {} if has_checksum else {"digest": None}
    url = github.publish(LLAMA_CPP, "b10470", SYCL.format(10470), ARCHIVE, **fields)
    github.cuts, github.takes_ranges = [1000], not has_checksum
    place("sycl", url)
    assert (installed / "sycl-10470/bin/libggml.so").read_bytes() == WEIGHT
    assert github.starts == [0, 0]
    assert any("no checksum" in it for it in place.said) != has_checksum


def test_a_wrong_checksum_installs_nothing_and_keeps_nothing(place, github, installed, tmp_path):
    wrong = "0" * 64
    url = github.publish(LLAMA_CPP, "b10470", SYCL.format(10470), ARCHIVE, digest=f"sha256:{wrong}")
    (file := tmp_path / "build.tar.gz").write_bytes(ARCHIVE)
    for source, sha256 in (("", ""), (url, ""), (file, wrong)):
        with pytest.raises(LauncherError, match=f"has the checksum .*, not {wrong}"):
            place("sycl", source, sha256=sha256)
    assert left_in(installed) == left_in(tmp_path / "CACHE/llama-launcher/downloads") == []
    assert file.exists()


def test_a_release_with_no_checksum_is_taken_only_when_asked_for(place, github):
    github.publish(LLAMA_CPP, "b10470", SYCL.format(10470), ARCHIVE, digest=None)
    with pytest.raises(LauncherError, match="no published checksum"):
        place("sycl")
    assert place("sycl", sha256=hashlib.sha256(ARCHIVE).hexdigest()).name == "sycl-10470"


def test_an_archive_that_leads_outside_its_folder_is_refused(place, installed, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("as it was")
    server, up = ("llama-server", SERVER), "../../../../../outside"
    archives = [
        tar(server, (f"{up}/kept", b"x")),
        tar(server, (f"{outside}/kept", b"x")),
        tar(server, ("link", SYMTYPE, up)),
        tar(server, ("link", SYMTYPE, str(outside))),
        tar(server, ("link", SYMTYPE, up), ("link/kept", b"x")),
        tar(server, ("link", SYMTYPE, up), ("link/new", SYMTYPE, "kept")),
        tar(server, ("a/b", SYMTYPE, ".."), ("link", SYMTYPE, "a/b/..")),
        tar(server, ("hard", LNKTYPE, f"{outside}/kept"), ("hard", b"x")),
        tar(server, ("device", CHRTYPE, "")),
        zipped(server, (f"{up}/kept", b"x")),
        zipped(server, ("link", up)),
        zipped(server, ("link", up), ("link/kept", b"x")),
    ]
    for data in archives:
        (file := tmp_path / "llama-b10470.archive").write_bytes(data)
        with pytest.raises(LauncherError, match=r"not safe|cannot unpack|not a whole"):
            place("cpu", file)
        assert left_in(installed) == []
        assert [(it.name, it.read_text()) for it in outside.iterdir()] == [("kept", "as it was")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ARCHIVE[:-4], "not a whole"),
        (ARCHIVE[:100_000], "not a whole"),
        (zipped(("llama-server", SERVER))[:-30], "not a whole"),
        (b"<html>Not found</html>", "not a whole"),
        (zipped(("llama-server.exe", b"MZ")), "holds no llama-server"),
        (tar(("llama-server", b"#!/bin/sh\necho 'version: 1 (3c585b3)'")), "add -build N"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_build_is_refused(place, installed, tmp_path, data, cause):
    (file := tmp_path / "download").write_bytes(data)
    with pytest.raises(LauncherError, match=cause):
        place("cpu", file)
    assert left_in(installed) == []


def test_links_and_layout_survive_and_the_binary_may_give_the_number(place, installed, tmp_path):
    members = [("x/bin/llama-server", SERVER), ("x/lib/a.so.1", b"code")]
    members += [("x/lib/a.so", SYMTYPE, "a.so.1"), ("x/lib/b.so", LNKTYPE, "x/lib/a.so.1")]
    (file := tmp_path / "mine.tar.xz").write_bytes(tar(*members, mode="w:xz"))
    placed = place("cpu", file)
    libraries = (installed / "cpu-10470/bin/../lib").iterdir()
    assert [it.read_text() for it in libraries] == ["code"] * 3

    records.write_mark(placed.name, records.Mark(sha256=placed.sha256))
    assert place("cpu", file) == placed
    file.write_bytes(ARCHIVE)
    with pytest.raises(LauncherError, match="already installed, from something else"):
        place("cpu", file)
    assert place("cpu", file, number=7).name == "cpu-7"
    with install.exclusively(), pytest.raises(LauncherError, match="another build is being"):
        place("cpu", file)
