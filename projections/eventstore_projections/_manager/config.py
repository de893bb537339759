"""``StateManager``'s configuration. An unknown key is a warning; a wrong value is an error."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, get_type_hints
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct, field

from eventstore_projections._errors import ConfigError
from eventstore_projections._kit.project import DEFAULT_LOCATION, LOCATION_VARIABLE
from eventstore_projections._kit.variables import BRACED, expand

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Days = Annotated[float, Meta(gt=0, le=365_000)]
Count = Annotated[int, Meta(ge=1, le=1 << 62)]

_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


class RetentionPolicy(Struct, frozen=True):
    max_episodes: Count | None = 10_000
    max_age_days: Days | None = None
    archive_old_episodes: bool = True


class MemoryLimits(Struct, frozen=True):
    max_state_keys: Count | None = None
    max_episodes: Count | None = None
    max_memory_mb: Annotated[float, Meta(gt=0, le=1e9)] = 512


class Persistence(Struct, frozen=True):
    async_writes: bool = False
    batch_size: Count = 100
    flush_interval: Annotated[float, Meta(gt=0, le=1e9)] = 5


class Database(Struct, frozen=True):
    url: str | None = None
    host: str = "localhost"
    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    database: str = "eventstore"
    user: str | None = None
    password: str | None = None
    log: str | None = None

    def __repr__(self) -> str:
        return "Database(...)"  # it holds a password

    def to_url(self, scheme: str) -> str:
        if self.url is not None:
            if not self.url.startswith(scheme[:7]) or "://" not in self.url:
                raise ConfigError(f"db_config.url must begin with {scheme}://.")
            if self != Database(self.url):
                raise ConfigError("db_config takes a url or its parts, not both.")
            return self.url
        login = "" if self.user is None else quote(self.user, safe="")
        if self.password is not None:
            login += ":" + quote(self.password, safe="")
        host = f"[{self.host}]" if ":" in self.host else quote(self.host, safe="")
        port = "" if self.port is None else f":{self.port}"
        path = quote(self.database, safe="")
        query = "" if self.log is None else f"?log={quote(self.log, safe='')}"
        return f"{scheme}://{login and login + '@'}{host}{port}/{path}{query}"


class Config(Struct, frozen=True):
    backend: Literal["lmdb", "json", "postgresql", "mongodb"] = "lmdb"
    data_dir: Annotated[str, Meta(min_length=1)] | None = None
    db_config: Database | None = None
    checkpoint_interval: Seconds = 60
    max_checkpoints: Count = 10
    retention_policy: RetentionPolicy = field(default_factory=RetentionPolicy)
    memory_limits: MemoryLimits = field(default_factory=MemoryLimits)
    persistence: Persistence = field(default_factory=Persistence)

    @property
    def location(self) -> str:
        if self.backend == "json" and "://" in (self.data_dir or ""):
            raise ConfigError("The backend json needs a folder as its data_dir, not a URL.")
        if self.backend in ("lmdb", "json"):
            inherited = os.environ.get(LOCATION_VARIABLE) if self.backend == "lmdb" else None
            return self.data_dir or inherited or DEFAULT_LOCATION
        if self.db_config is None:
            raise ConfigError(f"The backend {self.backend} needs db_config: a url, or a host.")
        return self.db_config.to_url(self.backend)

    @property
    def max_episodes(self) -> int | None:
        limits = (self.retention_policy.max_episodes, self.memory_limits.max_episodes)
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def max_episode_age(self) -> timedelta | None:
        days = self.retention_policy.max_age_days
        return None if days is None else timedelta(days=days)


_SECTIONS: dict[str, type[Struct]] = {
    "db_config": Database,
    "retention_policy": RetentionPolicy,
    "memory_limits": MemoryLimits,
    "persistence": Persistence,
}


def read_config(settings: object, source: str = "The configuration") -> Config:
    if isinstance(settings, Mapping) and "state" in settings:
        for key in settings.keys() & set(Config.__struct_fields__):
            warnings.warn(
                f"{source} has {key!r} outside of `state`, where it is ignored.", stacklevel=3
            )
        settings = settings["state"]
    config: Config = _read_section(Config, settings, "", source)
    if isinstance(settings, Mapping) and settings.get("db_config") and "backend" not in settings:
        raise ConfigError(f"{source} has db_config, so it needs backend: postgresql or mongodb.")
    return config


def _read_section(cls: type[Struct], settings: object, path: str, source: str) -> Any:
    if settings is None:
        return cls()
    if not isinstance(settings, Mapping):
        raise ConfigError(
            f"{source}: {path.rstrip('.') or 'it'} must be a mapping of keys to values"
            + ("." if path else ', such as {"data_dir": "data/state"}.')
        )
    types = get_type_hints(cls, include_extras=True)
    fields = {}
    for key, value in settings.items():
        if key not in types:
            warnings.warn(f"{source} has the unknown key '{path}{key}'.", stacklevel=4 + bool(path))
        elif key in _SECTIONS:
            fields[key] = _read_section(_SECTIONS[key], value, f"{key}.", source)
        else:
            fields[key] = _read_value(
                _expanded(value, path + key, source), types[key], path + key, source
            )
    return cls(**fields)


def _expanded(value: Any, path: str, source: str) -> Any:
    """With environment variables filled in. A password is one variable, or else is as written."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or (path == "db_config.password" and not BRACED.fullmatch(text)):
        return value
    if path == "data_dir" and os.path.exists(text):
        if "${" in text or text.startswith(("$", "%")):
            warnings.warn(
                f"{source}: data_dir is read as written, since there is a folder named {text!r}. "
                "Move it to where the variable points.",
                stacklevel=5,
            )
        return text
    return expand(text, f"{source}: {path}", is_path=path == "data_dir")


def _read_value(value: Any, type: Any, path: str, source: str) -> Any:
    if isinstance(value, timedelta) and path.endswith(("_days", "_interval")):
        value /= timedelta(days=1) if path.endswith("_days") else timedelta(seconds=1)
    elif isinstance(value, str) and type is bool:
        value = _BOOLEANS.get(value.lower(), value)
    elif isinstance(value, str) and value.lower() == "none" and ".max_" in path:
        value = None
    elif path == "db_config.password" and not isinstance(value, str | None):
        raise ConfigError(f"{source}: {path} must be text; put it in quotes.")
    elif path == "db_config.password":
        return value
    try:
        return msgspec.convert(value, type, strict=False)
    except msgspec.ValidationError as error:
        reason = "expected lmdb, json, postgresql or mongodb" if path == "backend" else error
        shown = "" if path.startswith("db_config") else f" ({value!r:.60})"
        raise ConfigError(f"{source}: {path} is wrong{shown}: {reason}.") from None
