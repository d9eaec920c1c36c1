"""The `webhooks` section: secrets that let a sender post, and never read."""

from pydantic import SecretStr

from graph.records.base import Record


class WebhookSettings(Record):
    token: SecretStr | None = None
    """For any sender, as a bearer token or as the password of basic authentication."""
    grafana_secret: SecretStr | None = None
    pagerduty_secret: SecretStr | None = None
    sentry_secret: SecretStr | None = None
    github_secret: SecretStr | None = None
    gitlab_secret: SecretStr | None = None
    flux_secret: SecretStr | None = None

    @property
    def secrets(self) -> dict[str, str]:
        """By sender."""
        return {
            name.removesuffix("_secret"): secret.get_secret_value().strip()
            for name, secret in self
            if name.endswith("_secret") and secret and secret.get_secret_value().strip()
        }
