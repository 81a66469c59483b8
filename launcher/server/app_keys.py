"""The application keys that only the server's own routes need. The proxy's are in proxy/."""

from aiohttp import web

from launcher.host.monitor import Monitor
from launcher.runtime.runtime import Runtime
from launcher.system.logs import LogHandler

RUNTIME = web.AppKey("runtime", Runtime)
LOG = web.AppKey("log", LogHandler)
MONITOR = web.AppKey("monitor", Monitor)
