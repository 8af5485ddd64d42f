"""How to connect to Redis."""

from pydantic import BaseModel, Field, SecretStr, field_validator

SENTINEL_SCHEMES = ("redis+sentinel://", "rediss+sentinel://")


class RedisSettings(BaseModel, defer_build=True):
    redis: SecretStr = Field(SecretStr("redis://localhost:6379"), description="The Redis or Sentinel URL.")

    @field_validator("redis")
    @classmethod
    def _validate_redis_url(cls, value: SecretStr) -> SecretStr:
        if not value.get_secret_value().startswith(("redis://", "rediss://", "unix://", *SENTINEL_SCHEMES)):
            raise ValueError(
                "give a URL, such as redis://localhost:6379, rediss://:password@host:6380 "
                "or redis+sentinel://host1:26379,host2:26379/mymaster"
            )
        return value
