"""Settings, read from HIBERNATE_* environment variables."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from hibernate.errors import BadSetting

HOME = Path(".hibernate")
DEFAULT_WORKSPACE_FOLDER = Path("/tmp")  # Not TMPDIR, since every worker must have the same path.
QUEUE_PATTERN = r"^[A-Za-z0-9_.-]{1,64}$"
_CENTURY_SECONDS = 100 * 365 * 86400


class Settings(BaseSettings):
    """One field for each HIBERNATE_* variable. docs/reference/settings.md describes them."""

    model_config = SettingsConfigDict(
        env_prefix="HIBERNATE_",
        env_ignore_empty=True,
        frozen=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    redis_url: SecretStr | None = None
    store_url: str = str(HOME / "store")
    store_key: SecretStr | None = None
    vault_key: SecretStr | None = None
    transfer_key: SecretStr | None = None
    queue: str = Field("hibernate", pattern=QUEUE_PATTERN)
    lease_seconds: float = Field(10, ge=0.1)
    linger_seconds: float = Field(30, ge=0)
    linger_megabytes: float = Field(100, ge=0)
    flush_seconds: float = Field(30, ge=0)
    snapshot_seconds: float = Field(900, ge=0.1)
    inbox_limit: int = Field(10_000, ge=1)
    cache_seconds: float = Field(86400, ge=0, le=_CENTURY_SECONDS)
    keep_snapshots: int = Field(20, ge=1, le=10_000)
    expire_seconds: float | None = Field(None, ge=0, le=_CENTURY_SECONDS)
    thread_expire_seconds: float | None = Field(None, ge=0, le=_CENTURY_SECONDS)
    workspace_folder: Path = DEFAULT_WORKSPACE_FOLDER
    workspace_megabytes: float = Field(2000, gt=0)
    workspace_files: int = Field(100_000, ge=1)
    redact_rules: str = ""
    redact_drop: str = ""
    redact_other_languages: Literal["withhold", "show"] = "withhold"

    @property
    def store_lag_seconds(self) -> float:
        """The longest time by which the store may trail a running agent."""
        return min(self.flush_seconds, self.snapshot_seconds)

    @property
    def cache_ms(self) -> int:
        return round(self.cache_seconds * 1000)

    @property
    def grace_seconds(self) -> float:
        """The time allowed for a call that may be in transit to arrive. Two lease renewals fit in it."""
        return self.lease_seconds / 2


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from the environment. Raise `BadSetting` for the first that is not valid."""
    try:
        return Settings(**overrides)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadSetting(
            f"HIBERNATE_{str(problem['loc'][0]).upper()} is not valid: {problem['msg']}."
        ) from None
