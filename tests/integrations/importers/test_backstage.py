import json

import pytest
import yaml

from graph.records.base import BadInput
from integrations.importers.loader import read_sources


def entity(kind, name, namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "backstage.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def file(*entities, name="catalog-info.yaml"):
    return {name: yaml.safe_dump_all(entities)}


@pytest.mark.parametrize("namespace", [None, "other"])
def test_a_bare_reference_resolves_and_a_malformed_one_is_reported(imported, namespace):
    got = imported(
        file(
            entity("Component", "web", dependsOn=["One-More", "resource/default:stream"]),
            entity("Component", "one-more", namespace),
        )
    )
    assert list(got.services) == ["one-more", "web"]
    assert set(got.edges) == {("web", "one-more")}
    assert "'resource/default:stream', which is not [kind:][namespace/]name" in got.warnings


def test_an_api_leads_to_its_providers_in_any_file(imported):
    got = imported(
        file(entity("Component", "web", consumesApis=["api:default/Orders", "lost"]))
        | file(
            entity("Component", "shop", providesApis=["orders"]),
            entity("Component", "orders"),
            entity("Resource", "bus", type="kafka-topic", dependencyOf=["component:shop"]),
            name="shop/catalog-info.yaml",
        )
    )
    assert got.edges == {("web", "shop"): "calls", ("shop", "bus"): "publishes"}
    assert "consumes the API lost, which no component provides" in got.warnings


@pytest.mark.parametrize(("groups", "team"), [(["a"], "a"), (["a", "b"], None), ([], None)])
def test_a_user_as_owner_means_their_one_group(imported, groups, team):
    got = imported(
        file(entity("Component", "web", owner="user:kim"), entity("User", "kim", memberOf=groups))
    )
    assert got.catalogue.team_of("web") == team
    assert bool(got.warnings) == (team is None)


def test_groups_of_one_name_in_two_namespaces_share_no_members(imported):
    got = imported(
        file(
            entity("User", "kim", memberOf=["ops"]),
            entity("User", "lee", "eu", memberOf=["ops"]),
            entity("Component", "web", "eu", owner="ops"),
            entity("Component", "web", owner="ops"),
        )
    )
    members = {name: team.members for name, team in got.catalogue.teams.items()}
    assert members == {"ops": ("kim",), "eu/ops": ("lee",)}
    assert [got.catalogue.team_of(name) for name in got.services] == ["ops", "eu/ops"]


def test_a_user_with_a_known_email_is_that_person(imported):
    got = imported(
        file(entity("User", "kim.k", profile={"email": "kim@example.com"}, memberOf=["ops"]))
        | {"catalogue.yaml": "people: [{id: kim, email: kim@example.com}]"}
    )
    assert list(got.catalogue.people) == ["kim"]
    assert got.catalogue.teams["ops"].members == ("kim",)


def test_a_location_is_followed_on_this_machine_only(imported):
    targets = ["./parts/*.yaml", "./all.yaml", "https://example.com/x.yaml", "gone.yaml"]
    files = file(entity("Location", "all", targets=targets), name="all.yaml")
    files |= file(entity("Component", "web"), name="parts/web.yaml")
    got = imported(files, "all.yaml", encoding="utf-16", newline="\r\n")
    assert list(got.services) == ["web"]
    assert "x.yaml is not fetched" in got.warnings
    assert "gone.yaml names no file" in got.warnings


def test_a_misspelt_key_is_named(imported):
    with pytest.raises(BadInput, match=r"line \d+: spec\.depends_on.*did you mean 'dependsOn'"):
        imported(file(entity("Component", "web", depends_on=["db"])))


@pytest.mark.parametrize("paged", [False, True])
def test_an_export_from_the_api_is_read(imported, paged):
    entities = [entity("Component", "web", dependsOn=["resource:db"]), entity("Resource", "db")]
    export = {"items": entities, "totalItems": 2} if paged else entities
    assert list(imported({"entities.json": json.dumps(export)}).edges) == [("web", "db")]


@pytest.mark.parametrize(
    "reference",
    [
        *("db", "Resource:DB", "shop/db", "RESOURCE:Shop/db"),
        {"kind": "Resource", "namespace": "shop", "name": "db"},
    ],
)
def test_every_form_of_reference(imported, reference):
    web = entity("Component", "web", "shop", dependsOn=[reference])
    got = imported(file(web, entity("Resource", "db", "shop"), entity("Resource", "db")))
    assert set(got.edges) == {("web", "shop/db")}


def test_a_resource_may_have_its_components_name(imported):
    got = imported(
        file(
            entity("Component", "orders", owner="a", dependsOn=["resource:orders"]),
            entity("Resource", "orders", type="database", owner="b"),
            entity("Component", "web", dependsOn=["component:orders"]),
        )
    )
    assert got.edges == {("orders", "orders-database"): "reads_writes", ("web", "orders"): "calls"}
    assert [got.catalogue.team_of(one) for one in ("orders", "orders-database")] == ["a", "b"]


def test_a_groups_children_escalate_to_it_and_are_not_its_members(imported):
    top = entity("Group", "top", children=["Group:default/Pay"], members=["group:ann"])
    got = imported(file(top, entity("Group", "pay"), entity("User", "ann")))
    assert {name: (t.escalates_to, t.members) for name, t in got.catalogue.teams.items()} == {
        "pay": ("top", ()),
        "top": (None, ()),
    }
    assert "'group:ann', which is no user" in got.warnings


def test_substitutions_are_read_from_this_machine_only(imported):
    web = entity(
        "Component",
        "web",
        owner={"$text": "./owner.txt"},
        dependsOn={"$yaml": "needs.list"},
        consumesApis={"$json": "https://example.com/apis.json"},
        definition={"$text": "absent.txt"},
    )
    others = {"owner.txt": "pay\n", "needs.list": "[component:cart]"}
    got = imported(file(web, entity("Component", "cart")) | others)
    assert got.catalogue.team_of("web") == "pay" and set(got.edges) == {("web", "cart")}
    assert "$json https://example.com/apis.json is not read" in got.warnings


def test_a_fetched_file_substitutes_nothing_from_outside(tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (repository := tmp_path / "repository").mkdir()
    web = entity("Component", "web", owner={"$text": "../private.txt"})
    (repository / "catalog-info.yaml").write_text(yaml.safe_dump(web))
    [facts] = read_sources([repository], within=repository).facts
    assert not facts.owners and "is not read" in facts.warnings[0]


def test_a_locations_patterns_reach_any_depth(imported):
    targets = ["./{apps,jobs}/**/info.yaml", "./later.yaml"]
    got = imported(
        file(entity("Location", "all", targets=targets, presence="optional"))
        | file(entity("Component", "web"), name="apps/a/b/info.yaml")
        | file(entity("Component", "tool"), name="tools/info.yaml"),
        "catalog-info.yaml",
    )
    assert list(got.services) == ["web"] and not got.warnings


def test_relations_fill_what_the_spec_leaves_out(imported):
    relations = [{"type": "ownedBy", "targetRef": "group:default/pay"}]
    got = imported(file(entity("Component", "web") | {"relations": relations}))
    assert got.catalogue.team_of("web") == "pay"


def test_a_misspelt_kind_is_named_and_a_plugins_kind_is_not(imported):
    got = imported(file(entity("Componnet", "web"), entity("Template", "new")))
    [warning] = got.warnings.split("\n")
    assert "'componnet' is not read: did you mean component?" in warning


def test_nothing_calls_a_library_and_an_unknown_owner_is_none(imported):
    got = imported(
        file(
            entity("Component", "web", owner="unknown", dependsOn=["component:Commons", "api"]),
            entity("Component", "api", owner="group:default/Unknown", dependsOn=["commons"]),
        )
        | file(entity("Component", "commons", type="library", owner="core"), name="lib.yaml")
        | {"CODEOWNERS": "* @acme/shop"}
    )
    assert (list(got.services), set(got.edges)) == (["api", "commons", "web"], {("web", "api")})
    assert (got.catalogue.team_of("web"), got.warnings) == ("acme/shop", "")
