from datetime import timedelta

import pytest

from bot.settings import load_settings
from graph.records.base import BadInput


def test_variables_win_and_leave_the_rest_of_a_section(tmp_path):
    path = tmp_path / "firstcause.yaml"
    path.write_text("listen: 127.0.0.1:1\nslack:\nhealth: {interval: 5s, watch: false}\n")
    environ = {"FIRSTCAUSE_LISTEN": "127.0.0.1:2", "FIRSTCAUSE_HEALTH__INTERVAL": "1m"}

    settings = load_settings(path, {**environ, "FIRSTCAUSE_EXECUTOR_SECRET": "not a setting"})

    assert settings.address == ("127.0.0.1", 2)
    assert (settings.health.interval, settings.health.watch) == (timedelta(minutes=1), False)
    assert settings.data == tmp_path / ".firstcause"
    assert not settings.actions.enabled


def test_a_numeric_token_stays_text_and_out_of_sight(tmp_path):
    (path := tmp_path / "empty.yaml").touch()
    settings = load_settings(path, {"FIRSTCAUSE_API_TOKEN": "0012345678"})
    assert settings.api_token.get_secret_value() == "0012345678"
    assert "0012345678" not in repr(settings)


def test_a_bad_variable_is_named(tmp_path):
    (path := tmp_path / "empty.yaml").touch()
    with pytest.raises(BadInput, match="host:port"):
        load_settings(path, {"FIRSTCAUSE_LISTEN": "8400"})
