"""Following config files while the agent runs."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from verbena.agent.report import log_finding
from verbena.agent.settings import Settings
from verbena.findings import InputError
from verbena.linux import files
from verbena.logs import log
from verbena.pools.config import load_config
from verbena.pools.spec import Config

# A stat follows links, so polling sees an edit, a rename and a ConfigMap's swap of ..data alike.
_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.1


class ConfigFiles:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: object = None
        self._asked = asyncio.Event()

    def load(self) -> Config:
        self._loaded = self._identity()
        settings = self._settings
        config, findings = load_config(settings.configs, resource_prefix=settings.resource_prefix)
        for finding in findings:
            log_finding(finding)
        return settings.applied_to(config)

    def reload(self) -> None:
        self._loaded = None
        self._asked.set()

    async def follow(
        self, apply: Callable[[Config], None], set_valid: Callable[[bool], None]
    ) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._asked.wait()
            self._asked.clear()
            seen = self._identity()
            if seen == self._loaded:
                continue
            # Half a YAML file is often valid, so let a write in place finish.
            await asyncio.sleep(_SETTLE_SECONDS)
            if seen != self._identity():
                continue
            try:
                config = await asyncio.to_thread(self.load)
            except InputError as error:
                for finding in error.findings:
                    log_finding(finding)
                log.error("the new config is unusable; the last good one stays in force")
                set_valid(False)
            else:
                log.info("config reloaded")
                set_valid(True)
                apply(config)

    def _identity(self) -> object:
        return [files.identity(path) for path in self._settings.configs]
