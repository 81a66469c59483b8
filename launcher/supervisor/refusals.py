"""Words the error that a client gets when the scheduler refuses its request."""

from launcher.catalog.entries import unknown_model
from launcher.errors import ApiError, StoppedError, too_many_requests
from launcher.scheduler.effects import Refusal


def as_error(refusal: Refusal, model: str, cause: str, max_queue: int) -> ApiError:
    match refusal:
        case Refusal.UNKNOWN_MODEL:
            return unknown_model(model)
        case Refusal.CONCURRENCY_LIMIT:
            return too_many_requests()
        case Refusal.QUEUE_FULL:
            return ApiError(503, "queue_full", f"{max_queue} requests are already held (maxQueue)")
        case Refusal.START_FAILED:
            return ApiError(500, "internal_error", f"{model} could not start: {cause}")
        case Refusal.UNLOADED:
            return StoppedError(503, "service_unavailable", f"{model}: model unloaded")
        case Refusal.SHUTTING_DOWN:
            return StoppedError(503, "service_unavailable", "the launcher is shutting down")
