"""Logs on standard error, as text or as one JSON object a line."""

import logging

from pythonjsonlogger.json import JsonFormatter

from tenantry.manager.settings import Settings


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        names = {"levelname": "level", "name": "logger"}
        formatter = JsonFormatter(
            ["levelname", "name", "message"], rename_fields=names, timestamp=True
        )
        handler.setFormatter(formatter)
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    logging.captureWarnings(True)
    if settings.log_level != "debug":
        logging.getLogger("kopf").setLevel(max(logging.WARNING, logging.root.level))
