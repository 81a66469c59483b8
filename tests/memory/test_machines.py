"""The pools, the devices that are chosen and what is evicted, on whole made-up machines."""

import json
import os
import re

import pytest

from launcher.backends import devices, trial_load
from launcher.backends.inspector import Inspector
from launcher.catalog.rooms import Rooms
from launcher.host import gpu_usage, gpus
from launcher.memory import estimates, footprints
from launcher.memory.footprints import Footprint, FootprintStore
from launcher.memory.planner import Planner, Shortage
from launcher.memory.pools import Pools
from launcher.process.command import Command
from launcher.setup import host_checks, model_checks
from launcher.supervisor import placement
from tests.serving.test_vulkan import DRIVER, VISIBLE
from tests.support import machines, releases
from tests.support.machines import BUS_1, BUS_2, BUS_3, MIB, RTX_3090, RTX_4090

MIXED = machines.nvidia({BUS_1: RTX_3090, BUS_2: RTX_4090}, cuda_order=[BUS_2, BUS_1])
THREE = machines.nvidia({BUS_1: RTX_3090, BUS_2: RTX_3090, BUS_3: RTX_4090}, [BUS_3, BUS_1, BUS_2])
TWINS = machines.nvidia({BUS_1: RTX_3090, BUS_2: RTX_3090}, [BUS_1, BUS_2])
GTX_1650 = {"driver": "nvidia", "name": "NVIDIA GeForce GTX 1650", "vram": 4096}
A100 = {"driver": "nvidia", "name": "NVIDIA A100-SXM4-40GB", "vram": 40960}
RX_560 = {"driver": "amdgpu", "id": "0x67ef", "vram": 2048, "gtt": 16000}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return lambda description: machines.Machine(tmp_path / "machine", description, monkeypatch)


@pytest.fixture
def box(machine, serve, scripted):
    """Serves models that each take some MiB, and have the keys that follow."""

    async def start(description, backend="auto", **models):
        made = machine(description)

        def entry(takes, keys=()):
            os.truncate(file := scripted("Hi."), (takes - 500) << 20)
            return {"model": file, "flags": f"-c 512 --takes {takes}", **dict(keys)}

        launcher = await serve(
            {
                "backend": backend,
                "backends": {"own": {"binary": made.server}},
                "routing": {"router": {"use": "memory"}},
                "linger": 0,
                "models": {name: entry(*it) for name, it in models.items()},
            }
        )
        launcher.machine = made
        return launcher

    return start


async def loaded_after(launcher, names):
    for name in names:
        assert (answer := await launcher.chat(name)).status == 200, answer.text
    assert "out of memory" not in launcher.log
    return "".join(await launcher.running())


async def devices_of(launcher):
    return {
        it["id"]: it["devices"] for it in (await launcher.get("/api/status?all")).json["models"]
    }


def totals(pools):
    return {name: pool.total // MIB for name, pool in pools.read().items()}


def pools_of(made, *env, pools=None):
    return (pools or Pools()).of_devices(Command((made.server,), env))


@pytest.mark.parametrize("backend", ["rocm", "vulkan"])
@pytest.mark.parametrize(("gtt", "stay"), [(63968, "b"), (98304, "ab")])
async def test_a_strix_halo_holds_what_its_gtt_allows(box, backend, gtt, stay):
    launcher = await box(machines.strix_halo(gtt), backend, a=[40000], b=[40000])
    assert totals(Pools()) == {"host": 128448, "gpu0": gtt + 512}
    assert set((await devices_of(launcher)).values()) == {
        {"rocm": "ROCm0", "vulkan": "Vulkan0"}[backend]
    }
    assert await loaded_after(launcher, "ab") == stay
    assert re.search(r"b: takes 40000 MiB of gpu0, 400\d\d MiB of host", launcher.log)
    (shown,) = (await launcher.get("/api/hardware")).json["accelerators"]
    assert shown["memory"]["capacity_bytes"] == (gtt + 512) * MIB


async def test_an_apus_models_also_count_against_the_ram(box):
    launcher = await box(machines.strix_halo(131072), "vulkan", a=[63000], b=[63000])
    assert await loaded_after(launcher, "ab") == "b"


def test_rocm_can_use_only_the_larger_of_an_apus_regions(machine):
    made, pools = machine(machines.strix_halo(gtt=31456, vram=65536)), Pools()
    assert totals(pools)["gpu0"] == 96992
    assert pools_of(made, pools=pools) == {"ROCm0": "gpu0", "Vulkan0": "gpu0"}
    assert totals(pools)["gpu0"] == 65536


@pytest.mark.parametrize(
    ("description", "hint"),
    [
        (machines.strix_halo(63968), "To let it borrow 117 GiB, add ttm.pages_limit=30670848"),
        (machines.strix_halo(122880), ""),
        (machines.RADEON_AND_IGPU, ""),
    ],
)
def test_doctor_says_how_to_raise_an_apus_limit_where_that_matters(machine, description, hint):
    machine(description)
    (found,) = host_checks.of_gpu_memory()
    assert (found.level, found.hint[: len(hint)]) == ("warning" if hint else "ok", hint)


async def test_a_size_that_the_release_stored_as_ram_counts_against_the_gtt(box, tmp_path):
    launcher = await box(machines.strix_halo(63968), "vulkan", a=[40000], b=[40000])
    command = launcher.runtime.catalog.entries["b"].spec.command
    store = FootprintStore(tmp_path / "CACHE/llama-launcher/footprints")
    store.put(footprints.key_for(command), Footprint({"host": 40000 * MIB}, 1))
    assert await loaded_after(launcher, "ab") == "b"


async def test_a_size_that_the_release_stored_under_a_devices_name_counts_on_its_card(
    box, tmp_path
):
    launcher = await box(machines.ARC, "sycl", a=[7000], b=[7000])
    entry = launcher.runtime.catalog.entries["b"]
    store = FootprintStore(tmp_path / "CACHE/llama-launcher/footprints")
    store.put(footprints.key_for(entry.spec.command), Footprint({"SYCL0": 7168 * MIB}, 1))
    assert [*model_checks.of_model(entry, Pools(), store)][-1].text.endswith("7.0 GiB of gpu1")
    assert await loaded_after(launcher, "ab") == "b"


async def test_what_a_model_wanted_is_shared_between_its_cards_by_their_sizes(box, tmp_path):
    small = RTX_3090 | {"name": "NVIDIA GeForce RTX 3070", "vram": 8192}
    unequal = machines.nvidia({BUS_1: RTX_3090, BUS_2: small}, [BUS_1, BUS_2])
    entry = (await box(unequal, a=[1000])).runtime.catalog.entries["a"]
    planner = Planner(Pools(), store := FootprintStore(tmp_path / "sizes"))
    await planner.prepare(entry)
    await planner.starting("a")
    await planner.loaded(entry, os.getpid(), Shortage(28000 * MIB, 9000 * MIB))
    stored = store.get(footprints.key_for(entry.spec.command)).amounts
    assert [stored[it] // MIB for it in ("gpu0", "gpu1")] == [21000 + 256, 7000 + 256]


@pytest.mark.parametrize(
    ("cards", "device", "pool"),
    [
        ({BUS_1: GTX_1650}, ("CUDA0", GTX_1650["name"], 3714), "gpu0"),
        ({BUS_1: RX_560}, ("Vulkan0", "AMD Radeon RX 560 (RADV POLARIS11)", 1792), "gpu0"),
        ({BUS_3: machines.ARC_B580}, ("Vulkan0", "Intel(R) Graphics (BMG G21)", 12216), "gpu0"),
        (machines.ARC["cards"], ("SYCL0", "Intel(R) Graphics [0xe20b]", 11605), "gpu1"),
        (machines.ARC["cards"], ("SYCL0", "Intel(R) Graphics [0x4680]", 29000), "host"),
        ({BUS_1: A100}, ("CUDA0", f"{A100['name']} MIG 1g.5gb", 4864), "CUDA0"),
    ],
)
def test_a_card_is_found_although_a_build_gives_it_less_memory_or_a_vague_name(
    machine, cards, device, pool
):
    made = machine({"ram": 32000, "cards": cards, "devices": [(*device, "unknown id")]})
    assert pools_of(made) == {device[0]: pool}


async def test_a_3090_beside_a_4090_each_get_their_own_pool(box):
    on = {n: {"devices": [f"CUDA{n}"]} for n in (0, 1)}
    launcher = await box(MIXED, a=[15000, on[0]], b=[15000, on[1]], c=[15000, on[0]])
    launcher.machine.let_another_program_take(BUS_1, 6000)
    assert totals(Pools()) == {"host": 64000, "gpu0": 24576, "gpu1": 24564}
    assert await loaded_after(launcher, "abc") == "bc"
    assert (
        "a: takes 15000 MiB of gpu1" in launcher.log,
        "b: takes 15000 MiB of gpu0" in launcher.log,
    ) == (True, True)


@pytest.mark.parametrize(
    ("description", "visible", "expected"),
    [
        (MIXED, "1", ["gpu0"]),
        (MIXED, "1,0", ["gpu0", "gpu1"]),
        (THREE, "", ["gpu2", "gpu0", "gpu1"]),
        (THREE, "2", ["gpu1"]),
        (THREE, "2,1", ["gpu1", "gpu0"]),
        (THREE | {"gives_addresses": False}, "", ["gpu2", "gpu0", "gpu1"]),
        (THREE | {"gives_addresses": False}, "GPU-02020202", ["gpu1"]),
        (TWINS | {"gives_addresses": False}, "1", ["gpu1"]),
        (TWINS | {"gives_addresses": False}, "1,0", ["gpu1", "gpu0"]),
    ],
)
def test_cuda_visible_devices_is_respected(machine, description, visible, expected):
    made, variable = machine(description), f"CUDA_VISIBLE_DEVICES={visible}"
    for found in (
        pools_of(made, variable),
        Pools().of_devices(Command(("env", variable, made.server))),
    ):
        assert [pool for name, pool in found.items() if name.startswith("CUDA")] == expected


@pytest.mark.parametrize(
    ("flags", "variable", "used"),
    [
        ("", "A=1", ["gpu1", "gpu0"]),
        ("-sm none", "A=1", ["gpu1"]),
        ("--split-mode none -mg 1", "A=1", ["gpu0"]),
        ("-sm none -mg -1", "A=1", ["host"]),
        ("-sm layer -mg 1", "A=1", ["gpu1", "gpu0"]),
        ("-dev CUDA1,CUDA0 -sm none", "A=1", ["gpu0"]),
        ("-ts 0,1", "A=1", ["gpu0"]),
        ("-ts 3/0.0", "A=1", ["gpu1"]),
        ("-ts 0.5,0.5", "A=1", ["gpu1", "gpu0"]),
        ("-ts 0,0", "A=1", ["gpu1", "gpu0"]),
        ("", "LLAMA_ARG_DEVICE=CUDA1", ["gpu0"]),
        ("", "LLAMA_ARG_N_GPU_LAYERS=0", ["host"]),
        ("-ngl 99", "LLAMA_ARG_N_GPU_LAYERS=0", ["gpu1", "gpu0"]),
    ],
)
def test_a_model_is_counted_only_on_the_cards_that_its_settings_leave(
    machine, flags, variable, used
):
    assert Pools().used_by(Command((machine(MIXED).server, *flags.split()), (variable,))) == used
    room = Rooms().of(None, flags.split(), [variable])
    cards = 0 if room.is_shared else round(room.fast / (21 << 30))
    assert cards == len({*used} - {"host"}) or "DEVICE" in variable  # A `cmd` has no listing here.


async def test_a_cmd_is_not_said_to_run_on_the_cpu_once_a_late_driver_has_come(machine, serve):
    made = machine(MIXED | {"devices": []})
    launcher = await serve({"models": {"a": {"cmd": f"{made.server} --port ${{PORT}} -ngl 99"}}})
    entry, inspector = launcher.runtime.catalog.entries["a"], Inspector()
    assert placement.prepare(entry, entry.spec.command, inspector).has_gpus is False
    (made.root / "machine.json").write_text(json.dumps(MIXED))
    assert placement.prepare(entry, entry.spec.command, inspector).has_gpus is not False


async def test_a_card_under_cuda_and_vulkan_is_one_pool_and_is_listed_once(box):
    one = machines.nvidia({BUS_1: RTX_4090}, [BUS_1])
    launcher = await box(one, a=[15000], b=[15000, {"backend": "vulkan"}], c=[5000])
    assert await devices_of(launcher) == {"a": "CUDA0", "b": "Vulkan0", "c": "CUDA0"}
    assert await loaded_after(launcher, "acb") == "bc"
    assert (launcher.machine.root / "listings").read_text() == "."
    assert pools_of(launcher.machine, pools=(pools := Pools())) == {
        "CUDA0": "gpu0",
        "Vulkan0": "gpu0",
    }
    assert totals(pools).keys() == {"host", "gpu0"}


def test_with_no_driver_to_ask_that_card_is_still_one_pool(machine):
    made, pools = machine(TWINS | {"cards": {}}), Pools()
    expected = {"CUDA0": "CUDA0", "CUDA1": "CUDA1", "Vulkan0": "CUDA0", "Vulkan1": "CUDA1"}
    assert (pools_of(made, pools=pools), totals(pools).keys()) == (
        expected,
        {"host", "CUDA0", "CUDA1"},
    )


@pytest.mark.parametrize("gives_addresses", [True, False])
@pytest.mark.parametrize(("backend", "device"), [("rocm", "ROCm0"), ("vulkan", "Vulkan1")])
async def test_a_radeon_is_used_without_the_igpu_beside_it(box, backend, device, gives_addresses):
    description = machines.RADEON_AND_IGPU | {"gives_addresses": gives_addresses}
    launcher = await box(description, backend, a=[15000], b=[15000], c=[5000])
    assert pools_of(launcher.machine) == {
        "ROCm0": "gpu0",
        "ROCm1": "gpu1",
        "Vulkan0": "gpu1",
        "Vulkan1": "gpu0",
    }
    assert set((await devices_of(launcher)).values()) == {device}
    assert await loaded_after(launcher, "acb") == "bc"


@pytest.mark.parametrize(("backend", "device"), [("sycl", "SYCL0"), ("vulkan", "Vulkan1")])
@pytest.mark.parametrize(("taken", "stay"), [(0, "ab"), (5000, "b")])
async def test_an_arc_is_read_through_fdinfo(box, backend, device, taken, stay):
    launcher = await box(machines.ARC, backend, a=[4000], b=[4000])
    assert pools_of(launcher.machine) == {"SYCL0": "gpu1", "Vulkan0": "host", "Vulkan1": "gpu1"}
    assert set((await devices_of(launcher)).values()) == {device}
    await loaded_after(launcher, "a")
    launcher.machine.let_another_program_take(BUS_3, taken)
    assert gpus.read()[1].memory_used == (4000 + taken) * MIB
    assert await loaded_after(launcher, "b") == stay


async def test_a_measurement_leaves_out_what_else_came_during_the_load(box):
    launcher = await box(MIXED, a=[9000, {"devices": ["CUDA0"]}])
    supervisor = launcher.runtime.supervisor

    def on_change(model):
        if supervisor.states().get(model) == "warming":
            launcher.machine.let_another_program_take(BUS_2, 7000)

    supervisor.changes.subscribe(on_change)
    await loaded_after(launcher, "a")
    assert (gpus.read()[1].memory_used, supervisor.measured("a")["gpu1"]) == (
        16000 * MIB,
        9000 * MIB,
    )


def test_a_cmds_estimate_goes_to_the_cards_that_llama_cpp_would_use(machine, scripted):
    made = machine(machines.RADEON_AND_IGPU)

    def estimate(*argv):
        return estimates.estimate(Command((*argv, "-m", scripted("Hi."))), Pools())

    assert estimate(made.server).keys() == estimate("docker", "run").keys() == {"gpu0", "host"}
    assert estimate(made.server, "-dev", "Vulkan0").keys() == {"gpu1", "host"}
    assert estimate(made.server, "-ngl", "0").keys() == {"host"}
    assert estimates.estimate(Command(("vllm", "serve", "org/model")), Pools()) is None


@pytest.mark.parametrize(
    "name", ["MTL0: Apple M3", "Vulkan0: Intel(R) Iris(R) Xe", "Vulkan0: llvmpipe"]
)
def test_a_gpu_with_no_memory_of_its_own_is_part_of_the_host(machine, name):
    made = machine({"ram": 8000, "cards": {}, "devices": [(*name.split(": "), 4000, "")]})
    assert [*pools_of(made).values()] == ["host"]


def test_rocms_memory_is_read_from_kfd_where_fdinfo_leaves_it_out(machine):
    root = machine(machines.RADEON_AND_IGPU).root
    machines.machine_standin.take(root, 77, BUS_3, 4)
    (root / "proc/77/fd/3").symlink_to("/dev/kfd")
    for name, text in {
        "topology/nodes/1/properties": "simd_count 192\nlocation_id 768\ndomain 0\n",
        "topology/nodes/1/gpu_id": "45412\n",
        "proc/77/vram_45412": f"{9000 * MIB}\n",
    }.items():
        (file := root / "sys/class/kfd/kfd" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    assert gpu_usage.of([77]).on_the_card == {BUS_3: 9000 * MIB}


def test_a_process_that_its_driver_does_not_know_has_no_figure(machine):
    root = machine(MIXED).root
    machines.machine_standin.take(root, 77, BUS_1, 9000)
    (root / "users/77.json").unlink()  # NVML knows a container's process by another number.
    assert gpu_usage.of([77]) is None


def test_a_real_build_names_its_devices_when_it_is_given_the_empty_model(
    server, needs, monkeypatch
):
    needs(DRIVER, "mesa-vulkan-drivers")
    environment = Command((), tuple(VISIBLE)).environment()
    # The software device is on no bus.
    monkeypatch.setattr(devices, "_ADDRESS", re.compile(r"using device (\S+) .*\((unknown id)\)"))
    listed = devices.ask(server, environment).gpus
    assert devices.addresses([server], environment, listed) == {"Vulkan0": "unknown id"}


def test_a_trial_load_leaves_out_what_a_models_variables_would_load_or_fetch(each_server, tmp_path):
    with releases.serving() as site:
        variables = (
            "LLAMA_ARG_HF_REPO=org/model",
            f"MODEL_ENDPOINT={site.url}/",
            f"LLAMA_CACHE={tmp_path}",
        )
        output = trial_load.log_of([each_server, "-v"], Command((), variables).environment())
    assert "general.architecture" in output


def test_a_trial_load_whose_log_is_lost_is_made_again(each_server, tmp_path):
    losses = f"mkdir {tmp_path}/1 && exit 1; mkdir {tmp_path}/2 && {{ echo Loading; exit 1; }}"
    (script := tmp_path / "llama-server").write_bytes(releases.wrapper(each_server, losses))
    script.chmod(0o755)
    assert trial_load.is_logged_in_full([str(script), "-v"], Command(()).environment())
