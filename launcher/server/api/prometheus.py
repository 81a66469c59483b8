"""Builds `/metrics`. The machine's figures have llama-swap's names, so its dashboards work."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from launcher.activity.metrics import BUCKET_SECONDS, Metrics
from launcher.host.monitor import LoadSample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OURS = "llama_launcher_"
Series = Iterable[tuple[dict[str, str], float]]
_MEMORY = {
    "memory_total": "RAM in all",
    "memory_used": "RAM that programs hold",
    "memory_free": "RAM that programs could still have",
    "swap_total": "Swap in all",
    "swap_used": "Swap in use",
}
_GPU = {
    "temperature_celsius": ("temperature", "The GPU's temperature"),
    "vram_temperature_celsius": ("memory_temperature", "Its memory's temperature"),
    "util_percent": ("busy_percent", "How busy it is"),
    "memory_util_percent": ("memory_percent", "How full its memory is"),
    "memory_used_bytes": ("memory_used", "Its memory in use"),
    "memory_total_bytes": ("memory_total", "Its memory in all"),
    "fan_speed_percent": ("fan_percent", "Its fan's speed"),
    "power_draw_watts": ("watts", "The power that it draws"),
}


@dataclass(frozen=True)
class _Gathered(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.samples]


def exposition(
    sample: LoadSample | None, metrics: Metrics, may_see: Callable[[str], bool]
) -> bytes:
    host = _host_metrics(sample) if sample else ()
    models = [*_model_metrics(metrics)]
    for metric in models:
        metric.samples = [it for it in metric.samples if may_see(it.labels["model"])]
    return generate_latest(_Gathered([*host, *models, *_process_metrics()]))


def _model_metrics(metrics: Metrics) -> Iterator[Metric]:
    for name, meaning, label, counts in (
        ("requests", "Inference requests", "status", metrics.requests),
        (
            "tokens",
            "Tokens read anew, reused from the cache, generated, and read again for a save",
            "kind",
            metrics.tokens,
        ),
        ("fixups", "Requests that a fixup changed", "fixup", metrics.fixups),
        ("prompt_cache_bytes", "Bytes of saved prompts", "direction", metrics.cache_bytes),
    ):
        series = (({"model": model, label: value}, n) for (model, value), n in counts.items())
        yield _metric(f"{name}_total", meaning, series, _OURS)
    saved = (({"model": model}, seconds) for model, seconds in metrics.prefill_saved.items())
    yield _metric("prefill_saved_seconds_total", "Prefill time that reuse saved", saved, _OURS)
    # A zero comes before a model's first crash, which Prometheus' increase() would otherwise miss.
    started = sorted({*metrics.loads, *metrics.crashes})
    crashes = (({"model": model}, metrics.crashes[model]) for model in started)
    yield _metric("crashes_total", "Starts that failed, and servers that died", crashes, _OURS)
    loads = (({"model": model}, sum(it.counts)) for model, it in metrics.loads.items())
    yield _metric("loads_total", "Starts that succeeded", loads, _OURS)
    for name, meaning, histograms in (
        ("time_to_first_token", "From a request's arrival, with any wait", metrics.first_token),
        ("queue", "A request's wait, apart from its model's load", metrics.queue),
        ("load", "From a model's start until it is ready", metrics.loads),
    ):
        family = HistogramMetricFamily(f"{_OURS}{name}_seconds", meaning, labels=["model"])
        for model, it in histograms.items():
            bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
            buckets = zip(bounds, itertools.accumulate(it.counts), strict=True)
            family.add_metric([model], list(buckets), it.total)
        yield family


def _process_metrics() -> Iterator[Metric]:
    """Yields the figures in which a leak would show."""
    yield from ProcessCollector(registry=None).collect()
    yield _metric("asyncio_tasks", "Tasks in hand", [({}, len(asyncio.all_tasks()))], "process_")


def _host_metrics(sample: LoadSample) -> Iterator[Metric]:
    cores = (({"core": str(core)}, busy) for core, busy in enumerate(sample.cpu_percent))
    yield _metric("cpu_util_percent", "How busy each core is", cores)
    for name, meaning in _MEMORY.items():
        yield _metric(f"{name}_bytes", meaning, [({}, getattr(sample, name))])
    loads = zip(({"interval": it} for it in ("1m", "5m", "15m")), sample.load, strict=True)
    yield _metric("load_average", "The load average", loads)
    traffic = (
        ({"interface": interface, "direction": direction}, count)
        for interface, counts in sample.network.items()
        for direction, count in zip(("recv", "sent"), counts, strict=True)
    )
    yield _metric("network_bytes_total", "Network traffic", traffic)
    labelled = [
        ({"id": str(gpu.id), "name": gpu.name} | ({"uuid": gpu.uuid} if gpu.uuid else {}), gpu)
        for gpu in sample.gpus
    ]
    for name, (field, meaning) in _GPU.items():
        yield _metric(f"gpu_{name}", meaning, ((it, getattr(gpu, field)) for it, gpu in labelled))


def _metric(name: str, meaning: str, series: Series, prefix: str = "llamaswap_") -> Metric:
    name = prefix + name
    family = name.removesuffix("_total")
    metric = Metric(family, meaning, "gauge" if family == name else "counter")
    for labels, value in series:
        metric.add_sample(name, labels, value)
    return metric
