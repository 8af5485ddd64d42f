"""Settings from the environment and `.env`, checked at start."""

from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from nextpage.config.environment import select_setting_variables
from nextpage.config.http_settings import HttpSettings
from nextpage.config.kafka_settings import NAME_PATTERN, KafkaSettings
from nextpage.config.options import Options
from nextpage.config.redis_settings import RedisSettings
from nextpage.config.sitemap_settings import SitemapSettings
from nextpage.errors import NextpageError, format_validation_error


class Settings(BaseSettings, KafkaSettings, RedisSettings, HttpSettings, SitemapSettings, Options):
    """The model's options, and where the servers are. Each is `NEXTPAGE_` and its name in upper case."""

    model_config = SettingsConfigDict(
        env_prefix="NEXTPAGE_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="ignore",
    )

    namespace: str = Field(
        "nextpage", pattern=NAME_PATTERN, description="Prefix of every topic, group and key."
    )
    log_format: Literal["auto", "text", "json"] = Field("auto", description="`auto` is text on a terminal.")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        for source, location in (env_settings, "the environment"), (dotenv_settings, ".env"):
            assert isinstance(source, EnvSettingsSource)
            source.env_vars = select_setting_variables(source.env_vars, cls.model_fields, location)
        return init_settings, env_settings, dotenv_settings


def load_settings(**flags: Any) -> Settings:
    """Read the settings. A flag that is not None wins over the environment."""
    arguments = {name: value for name, value in flags.items() if value is not None}

    def format_name(name: str) -> str:
        return f"--{name.replace('_', '-')}" if name in arguments else f"NEXTPAGE_{name.upper()}"

    if unknown := arguments.keys() - Settings.model_fields.keys():
        raise NextpageError(f"there is no setting {min(unknown)}")
    try:
        return Settings(**arguments)
    except UnicodeDecodeError:
        raise NextpageError("the file .env is not UTF-8: save it again as that") from None
    except ValidationError as error:
        raise NextpageError(format_validation_error(error, format_name)) from None
