import pytest

from graph.catalogue.merge import merge_facts
from graph.records.services import Service

SERVICES = {"org.yaml": "teams: [{name: pay}]\nservices: [{name: web, path: apps/web}]"}


@pytest.mark.parametrize(
    ("rule", "team"),
    [
        ("/apps/web/ @org/a # or @org/b", "org/a"),
        ("web/ @someone @org/a @org/b", "org/a"),
        ("apps/** @org/a", "org/a"),
        ("/apps/web @org/pay", "pay"),
        ("/apps/web/", None),
        ("/apps/ @someone", None),
        ("/apps/* @org/a", "org/all"),
        ("/Apps/ @org/a", "org/all"),
        ("*.md @org/a", "org/all"),
        ("/apps/[w @org/a", "org/all"),
        ("/apps/ nobody", "org/all"),
    ],
)
def test_the_last_matching_rule_decides(imported, rule, team):
    got = imported(SERVICES | {"CODEOWNERS": f"* @org/all\n{rule}"})
    assert got.catalogue.team_of("web") == team


def test_the_file_in_dot_github_takes_precedence(imported):
    got = imported(SERVICES | {"CODEOWNERS": "* @org/a", ".github/CODEOWNERS": "* @org/b"})
    assert got.catalogue.team_of("web") == "org/b"
    assert "takes precedence" in got.reading.skipped[0].why


def test_stored_services_are_matched_only_inside_the_repository(imported, tmp_path):
    known = [Service(name=name, path=str(tmp_path / name / "src")) for name in ("repo", "other")]
    got = imported({"repo/CODEOWNERS": "* @org/a"}, known=known)
    assert [owner.target.name for owner in got.reading.facts[0].owners] == ["repo"]


def test_many_overruled_owners_make_one_warning(imported):
    services = "".join(f"  - {{name: s{n}, team: risk, path: s{n}}}\n" for n in range(28))
    catalogue = "teams: [{name: risk}]\nservices:\n" + services
    got = imported({"catalogue.yaml": catalogue, "CODEOWNERS": "* @acme/everyone\n"})
    [warning] = got.warnings.split("\n")
    assert "catalogue overrules codeowners" in warning and "23 more" in warning
    assert {got.catalogue.team_of(name) for name in got.services} == {"risk"}


@pytest.mark.parametrize(
    ("text", "team"),
    [
        ("* @org/all\n[Web] @org/a\n/apps/web/", "org/a"),
        ("[Web][2] @org/a\n/apps/web/ @org/b", "org/b"),
        ("[Web]\n/apps/web/ @org/a\n[Security]\n* @org/all", "org/a"),
        ("^[Fans]\nweb/ @org/b\n[Web]\n/apps/web/ @org/a", "org/a"),
        ("[Web]\n/apps/web/ @org/a\n[Db]\n/db/ @org/b\n[WEB]\n/apps/ @org/c", "org/c"),
        ("[Web] @org/a\n/db/\n[Docs]\n/apps/web/", None),
        ("* @org/all\n[Web] @org/a\n!/apps/web/\n/apps/web/", "org/all"),
        ("/apps/ @org/a\n!*.md", "org/a"),
        ("/apps/ @@maintainer ann@example.com nobody @org/shop/pay", "pay"),
        ("/apps/ @@developers", None),
        ("/apps/ @someone @Pay", "pay"),
        ("/apps/[u-x]eb/ @org/a\n/apps/[!w]eb/ @org/b\n\\#notes @org/c", "org/a"),
        ("[Web]\n[Unclosed\n/apps/web/ @org/a", "org/a"),
    ],
)
def test_gitlabs_syntax(imported, text, team):
    assert imported(SERVICES | {".gitlab/CODEOWNERS": text}).catalogue.team_of("web") == team


@pytest.mark.parametrize(
    ("place", "heading", "team"),
    [(".github/", "", None), ("", "", None), ("", "[Web]", "org/a"), (".gitlab/", "", "org/a")],
)
def test_a_relative_path_matches_at_any_depth_only_on_gitlab(imported, place, heading, team):
    files = {"org.yaml": "services: [{name: web, path: src/my apps/web}]"}
    got = imported(files | {f"{place}CODEOWNERS": f"{heading}\nmy\\ apps/web/ @org/a"})
    assert got.catalogue.team_of("web") == team


def test_an_owner_stays_when_a_namesake_renames_its_service(imported):
    claims = []
    for project in ("shop", "handbook"):
        files = {
            f"{project}/compose.yaml": "services: {db: {image: postgres}}",
            f"{project}/CODEOWNERS": f"* @org/{project}",
        }
        claims += imported(files, project).reading.facts
    catalogue, _ = merge_facts(claims)
    assert [catalogue.team_of(f"{one}/db") for one in ("shop", "handbook")] == [
        "org/shop",
        "org/handbook",
    ]
