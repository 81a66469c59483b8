"""Holds the application key that only the server's own routes need. The proxy's are in proxy/."""

from aiohttp import web

from launcher.runtime.runtime import Runtime

RUNTIME = web.AppKey("runtime", Runtime)
