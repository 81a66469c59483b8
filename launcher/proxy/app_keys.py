"""The keys under which a handler finds what it needs, in the application and in the request."""

from aiohttp import web

from launcher.activity.history import History
from launcher.activity.inflight import InFlight
from launcher.proxy.stores import Stores
from launcher.routing.callers import Caller
from launcher.routing.names import NameResolver
from launcher.routing.peers.directory import PeerDirectory
from launcher.supervisor.supervisor import Supervisor
from launcher.system.logs import Masker

SUPERVISOR = web.AppKey("supervisor", Supervisor)
NAMES = web.AppKey("names", NameResolver)
PEERS = web.AppKey("peers", PeerDirectory)
HISTORY = web.AppKey("history", History)
IN_FLIGHT = web.AppKey("in_flight", InFlight)
STORES = web.AppKey("stores", Stores)
MASK = web.AppKey("mask", Masker)

CALLER = web.RequestKey("caller", Caller)
IS_RECORDED = web.RequestKey("is_recorded", bool)
BODY = web.RequestKey("body", bytes)  # It has been inflated, if it came compressed.
