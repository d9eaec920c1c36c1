"""The `webhooks` section: secrets that let a sender post, and never read."""

from bot.settings.tokens import Token
from graph.records.base import Record


class WebhookSettings(Record):
    token: Token | None = None
    """For any sender, as a bearer token or as the password of basic authentication."""
    grafana_secret: Token | None = None
    pagerduty_secret: Token | None = None
    sentry_secret: Token | None = None
    github_secret: Token | None = None
    gitlab_secret: Token | None = None
    flux_secret: Token | None = None

    @property
    def secrets(self) -> dict[str, str]:
        """By sender."""
        return {
            name.removesuffix("_secret"): secret.get_secret_value()
            for name, secret in self
            if name.endswith("_secret") and secret
        }
