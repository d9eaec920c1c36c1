from graph.text import hide, redact, secrets_in


def test_the_working_folder_is_not_taken_for_a_password():
    environ = {"PWD": "/checkout", "OLDPWD": "/srv/shop", "MYSQL_PWD": "hunter2222"}
    line = "POST /checkout failed in /srv/shop with hunter2222"
    assert hide(line, secrets_in(environ)) == "POST /checkout failed in /srv/shop with [redacted]"


def test_a_password_with_a_slash_is_hidden_and_a_port_is_not():
    assert redact("postgres://app:ab/Cd+9@db:5432/x") == "postgres://app:[redacted]@db:5432/x"
    assert redact("http://web:8080/users/@me") == "http://web:8080/users/@me"
