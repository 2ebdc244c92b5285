"""Metrics by model, and the dashboard and alerts that read them."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from ruamel.yaml import YAML

from gen_client import Json, MaskClient
from gen_client.integrations.serving.metrics import engine_metrics, unenforced_tools
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService
from mask_service.server.metrics import MAX_LABELLED_MODELS

DEPLOY = Path(__file__).parents[2] / "deploy"
MODELS = MAX_LABELLED_MODELS + 3
NAMES = [None, "org/größe-7B", 'a"} 1\nmaskwire_rows_total{b="\\', "x" * 9000]


@pytest.fixture(scope="module")
def busy_service():
    with PatientService() as service:
        for number in range(MODELS):
            name = NAMES[number] if number < len(NAMES) else f"model {number}"
            with MaskClient(byte_vocabulary(), target=service.target, model=name) as client:
                client.compile(Json({"enum": [number, "a"]})).matcher().allowed_tokens()
        yield service


def test_models_are_counted_apart_up_to_a_bound(busy_service):
    first = busy_service.events("vocabulary_loaded")[0]["id"][:12]
    assert len(busy_service.samples("maskwire_model_rows_total")) == MAX_LABELLED_MODELS + 1
    assert busy_service.metric("maskwire_model_rows_total") == busy_service.metric("maskwire_rows_total")
    for name in ("rows_total", "binds_total", "step_seconds_count"):
        own, other = (busy_service.metric(f"maskwire_model_{name}", model=label) for label in (first, "other"))
        assert other == 3 * own > 0


def test_a_name_stays_text_of_a_bounded_length(busy_service):
    for label in (NAMES[1], NAMES[2].replace("\n", "\ufffd"), "x" * 128):
        assert busy_service.metric("maskwire_model_binds_total", model=label) == 1


def test_the_dashboard_and_the_alerts_name_series_that_exist(busy_service):
    engine_metrics(), unenforced_tools()
    of_plug_ins = {sample.name for family in REGISTRY.collect() for sample in family.samples}
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    (group,) = YAML(typ="safe").load(DEPLOY / "alerts.yaml")["groups"]
    for query in [*(target for panel in panels for target in panel["targets"]), *group["rules"]]:
        selectors = re.findall(r"(maskwire_\w+)(\{.*?\})?", query["expr"])
        assert selectors, query
        for name, matchers in selectors:
            labels = dict(re.findall(r'(\w+)="(.*?)"', matchers))
            assert name in of_plug_ins if "_plugin_" in name else busy_service.samples(name, **labels), query
