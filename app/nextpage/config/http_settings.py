"""The operator's port and the public port."""

from pydantic import BaseModel, Field, SecretStr


class HttpSettings(BaseModel, defer_build=True):
    host: str = Field("127.0.0.1", description="The address of the operator's port.")
    port: int = Field(6066, ge=0, le=65535, description="The operator's port.")
    token: SecretStr | None = Field(None, description="A token that the operator's port asks for.")
    allow_unauthenticated: bool = Field(
        False, description="Lets the operator's port listen beyond loopback with no token."
    )
    public_host: str = Field("127.0.0.1", description="The address of the public port.")
    public_port: int = Field(6067, ge=0, le=65535, description="The public port, open once SITE is set.")
    public_rate: float = Field(20, gt=0, description="Requests a second from one address to that port.")
    holdout: float = Field(0, ge=0, le=1, description="The share of sessions that get no prefetch.")
    prefetch_budget: float = Field(1, ge=0, le=20, description="Unused loads allowed for each page view.")
