"""A secret that lets its holder in."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr


def _trimmed(secret: SecretStr) -> SecretStr:
    """Empty is unset. Blank is a secret that went missing on its way, so nothing may start."""
    if secret.get_secret_value().isspace():
        raise ValueError("it is only white space. Remove it, or set it to: openssl rand -hex 32")
    return SecretStr(secret.get_secret_value().strip())


Token = Annotated[SecretStr, AfterValidator(_trimmed)]
