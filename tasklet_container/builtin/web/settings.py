"""`web:` in tasklets.yaml."""

from dataclasses import dataclass, field


@dataclass
class Settings:
    host: str = "127.0.0.1"
    port: int = 7656
    trigger_token: str | None = None
    allowed_hosts: list[str] = field(default_factory=list)
