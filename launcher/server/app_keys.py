"""Holds the application keys that only the server's routes need. The proxy's are in proxy/."""

from aiohttp import web

from launcher.runtime.runtime import Runtime
from launcher.server.auth import Authenticator

RUNTIME = web.AppKey("runtime", Runtime)
AUTHENTICATOR = web.AppKey("authenticator", Authenticator)
