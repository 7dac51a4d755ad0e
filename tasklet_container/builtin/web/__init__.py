"""The web admin, HTTP triggers, health and metrics."""

import asyncio
from contextvars import Context
from pathlib import Path

from tasklet_container import Monitor, service

from ...model.address import local_url
from ...model.home import Home
from .settings import Settings


@service(everywhere=True)
async def serve(monitor: Monitor, settings: Settings) -> None:
    """Serve the web admin, triggers, health and metrics over HTTP."""
    # Imported here, so that the container need not wait for them to call the plugin loaded.
    from .app import make_app
    from .rendering import compile_templates
    from .server import Server, listen
    from .site import Site

    with listen(settings.host, settings.port) as listener:
        url, token = local_url(*listener.getsockname()[:2]), Path(Home.find().token).read_text().strip()
        site = Site(monitor.container, settings, token, monitor.values)
        server = Server(make_app(site))
        # In a context of its own, a request is not taken for the work of this run.
        serving = asyncio.create_task(server.serve([listener]), context=Context())
        try:
            monitor.values["url"] = url
            monitor.log(f"The web admin is at {url}. Sign in with: tasklets web")
            await site.read.run(compile_templates)
            await asyncio.shield(serving)
        finally:
            site.closing.set()
            server.stop()
            await serving
            site.close()
