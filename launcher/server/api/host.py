"""Serves the machine's hardware, its load over the last hour, and Prometheus' metrics."""

import asyncio

from aiohttp import web

from launcher.chat.types import Json
from launcher.errors import ApiError
from launcher.host import hardware as host_hardware
from launcher.host.gpus import Gpu
from launcher.host.monitor import LoadSample
from launcher.proxy.app_keys import CALLER, HISTORY
from launcher.proxy.responses import json_response
from launcher.quantities import MIB, timestamp
from launcher.server.api import parameters
from launcher.server.app_keys import RUNTIME


async def hardware(request: web.Request) -> web.Response:
    return json_response(await asyncio.to_thread(host_hardware.describe))


async def performance(request: web.Request) -> web.Response:
    samples = await request.app[RUNTIME].monitor.samples()
    if samples is None:
        return json_response({"enabled": False}, 503)
    after = parameters.moment(request, "after") or 0
    # Times are compared to the microsecond, which is how a paging client was given `after`.
    samples = [sample for sample in samples if round(sample.time - after, 6) > 1e-6]
    return json_response(
        {
            "enabled": True,
            "sys_stats": [_system_stats(sample) for sample in samples],
            "gpu_stats": [_gpu_stats(sample, gpu) for sample in samples for gpu in sample.gpus],
        }
    )


async def metrics(request: web.Request) -> web.Response:
    from launcher.server.api import prometheus  # Its library is large, and rarely needed.

    samples = await request.app[RUNTIME].monitor.samples()
    if samples is None:
        raise ApiError(503, "service_unavailable", "metrics are off (performance.disabled)")
    latest = samples[-1] if samples else None
    body = prometheus.exposition(latest, request.app[HISTORY].metrics, request[CALLER].may_see)
    return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE})


def _system_stats(sample: LoadSample) -> Json:
    traffic = [
        {"name": name, "bytes_recv": received, "bytes_sent": sent}
        for name, (received, sent) in sample.network.items()
    ]
    return {
        "timestamp": timestamp(sample.time),
        "cpu_util_per_core": sample.cpu_percent,
        "mem_total_mb": sample.memory_total // MIB,
        "mem_used_mb": sample.memory_used // MIB,
        "mem_free_mb": sample.memory_free // MIB,
        "swap_total_mb": sample.swap_total // MIB,
        "swap_used_mb": sample.swap_used // MIB,
        **dict(zip(("load_avg_1", "load_avg_5", "load_avg_15"), sample.load, strict=True)),
        "net_io": traffic,
    }


def _gpu_stats(sample: LoadSample, gpu: Gpu) -> Json:
    return {
        "timestamp": timestamp(sample.time),
        "id": gpu.id,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "temp_c": round(gpu.temperature),
        "vram_temp_c": round(gpu.memory_temperature),
        "gpu_util_pct": gpu.busy_percent,
        "mem_util_pct": gpu.memory_percent,
        "mem_used_mb": gpu.memory_used // MIB,
        "mem_total_mb": gpu.memory_total // MIB,
        "fan_speed_pct": gpu.fan_percent,
        "power_draw_w": gpu.watts,
    }
