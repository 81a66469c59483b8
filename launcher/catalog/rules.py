"""Tells the scheduler what it needs to know of the catalog."""

from launcher.catalog.entries import Catalog
from launcher.config.schema import COMFYUI
from launcher.scheduler.rules import ModelRules, Rules

COMFYUI_CONCURRENCY = 50  # Its page alone makes dozens of requests at once.


def of(catalog: Catalog) -> Rules:
    settings, models = catalog.settings, {}
    ranked = settings.routing.scheduler.settings.fifo.priority
    priorities = {settings.owners.get(name, name): it for name, it in ranked.items()} | ranked
    for entry in catalog.entries.values():
        limit = max(entry.config.concurrency_limit, 0)
        if limit and entry.id == COMFYUI:
            limit = max(limit, COMFYUI_CONCURRENCY)
        priority = priorities.get(entry.id, 0)
        models[entry.id] = ModelRules(
            entry.spec, entry.ttl, limit, entry.config.serialize, priority
        )
    is_grouped = settings.router.use == "group"
    limits = settings.max_wait, settings.max_queue
    return Rules(models, *limits, catalog.policy, settings.linger, loaded_models_evict=is_grouped)
