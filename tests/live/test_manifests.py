from pathlib import Path

import pytest
import yaml

from tests.live.kubernetes import kubernetes as kubernetes

pytestmark = pytest.mark.live


def test_a_real_api_server_accepts_the_shipped_manifests(kubernetes):
    namespace = kubernetes.namespace("firstcause")
    text = (Path(__file__).parents[2] / "deploy/kubernetes/firstcause.yaml").read_text()
    for manifest in yaml.safe_load_all(text):
        group, plural = (
            manifest["apiVersion"],
            f"{manifest['kind'].lower()}s".replace("cys", "cies"),
        )
        path = f"/{'apis' if '/' in group else 'api'}/{group}/namespaces/{namespace}/{plural}"
        made = kubernetes.call("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)
        assert made["kind"] == manifest["kind"]
