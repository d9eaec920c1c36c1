"""Who someone is, as Slack itself reports them."""

from bot.doors.slack.blocks import Json
from graph.records.people import Actor
from graph.records.text import clean


def describe(user: Json, home: str, event_team: str | None = None) -> Actor:
    """`user` is from `users.info`, and `event_team` the workspace that an event gave for them.

    A deactivated account counts as a guest: it is no longer a full member.
    """
    teams = [team for team in (user.get("team_id", ""), event_team) if team is not None]
    # In an Enterprise Grid, one account is a member of several workspaces.
    in_grid = home in user.get("enterprise_user", {}).get("teams", ())
    elsewhere = [] if in_grid else [team for team in teams if team != home]
    profile = user.get("profile", {})
    return Actor(
        platform="slack",
        id=user["id"],
        name=clean(profile.get("display_name") or user.get("real_name") or user.get("name", "")),
        workspace=elsewhere[0] if elsewhere else home,
        outsider=bool(elsewhere or user.get("is_stranger")),
        guest=any(user.get(flag) for flag in ("is_restricted", "is_ultra_restricted", "deleted")),
        bot=bool(user.get("is_bot") or user.get("is_app_user") or user["id"] == "USLACKBOT"),
    )
