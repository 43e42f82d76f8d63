"""Tokens for Amazon MSK's IAM sign-in, from AWS's own signer."""

import asyncio
import contextlib
import os
import re
from typing import Any

from .._config.client import ClientSettings, parse_address
from .._oauth.tokens import Token, TokenError
from .._optional import require

_REGION_IN_NAME = re.compile(
    r"\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.(?:amazonaws\.com(?:\.cn)?|api\.aws|on\.aws)\.?$"
)
_PASSING = ("Timeout", "Connection", "Throttling", "ServiceUnavailable")
"""Parts of the names of botocore's errors that another attempt may not meet."""
_SAFE_TO_QUOTE = ("ProfileNotFound", "PartialCredentialsError", "ConfigParseError")


class MskSigner:
    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings

    async def fetch(self) -> Token:
        """Importing the signer is slow, and its search for credentials may use the network."""
        return await asyncio.to_thread(self._fetch)

    def _fetch(self) -> Token:
        try:
            token, expires_at_ms = self._sign()
        except TokenError:
            raise
        except Exception as error:
            raise _explain(error) from None
        return Token(token, expires_at_ms / 1000)

    def _sign(self) -> tuple[str, int]:
        signer = require("aws_msk_iam_sasl_signer.MSKAuthTokenProvider", "aws")
        settings, region = self._settings, self._region()
        if settings["sasl_aws_role_arn"]:
            role = self._assume_role(region)
            signed = signer.generate_auth_token_from_credentials_provider(region, role)
        elif profile := settings["sasl_aws_profile"]:
            signed = signer.generate_auth_token_from_profile(region, profile)
        else:
            signed = signer.generate_auth_token(region)
        return signed[0], signed[1]

    def _session(self) -> Any:
        return require("botocore.session", "aws").Session(
            profile=self._settings["sasl_aws_profile"]
        )

    def _assume_role(self, region: str) -> Any:
        """The signer's own way fails unless AWS's settings name a region, and takes no profile."""
        with contextlib.closing(self._session().create_client("sts", region_name=region)) as sts:
            keys = sts.assume_role(
                RoleArn=self._settings["sasl_aws_role_arn"],
                # MSK refuses to re-authenticate a connection under another session name.
                RoleSessionName=self._settings["sasl_aws_role_session_name"] or "aiokafkalite",
            )["Credentials"]
        credentials = require("botocore.credentials", "aws")
        provider = credentials.CredentialProvider()
        provider.load = lambda: credentials.Credentials(
            keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
        )
        return provider

    def _region(self) -> str:
        """The brokers' names come before AWS's settings, which say where this program runs."""
        hosts = (parse_address(each).host.lower() for each in self._settings["bootstrap_servers"])
        named = (match[1] for host in hosts if (match := _REGION_IN_NAME.search(host)))
        region: str | None = (
            self._settings["sasl_aws_region"]
            or next(named, None)
            or os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION.
            or self._session().get_config_variable("region")
        )
        if not region:
            raise TokenError(
                "Neither the names in bootstrap_servers nor AWS's settings give the cluster's "
                "region: set sasl_aws_region or AWS_REGION"
            )
        return region


def _explain(error: Exception) -> TokenError:
    """Most of botocore's messages stay out: they may quote what a credential process printed."""
    cause = type(error).__name__
    # With no credentials, the signer trips over None.
    if isinstance(error, AttributeError) or cause == "NoCredentialsError":
        return TokenError(
            "No AWS credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE, or give the machine a role"
        )
    if isinstance(error, ImportError) or cause in _SAFE_TO_QUOTE:
        cause = str(error)
    elif isinstance(response := getattr(error, "response", None), dict):
        cause = response.get("Error", {}).get("Code", cause)
    return TokenError(
        f"Cannot sign in with AWS's credentials ({cause}). Check them, and any profile or role",
        retriable=any(part in cause for part in _PASSING),
    )
