"""The manual and the JSON Schema, against the pydantic models."""

import json
import re

import jsonschema
import pytest
import yaml

from launcher.config.schema import Settings
from tests.support import config_schema
from tests.support.harness import ROOT


def test_the_manual_has_every_key_and_no_other():
    schema = Settings.model_json_schema()
    paths = {path for path, _ in config_schema.fields(schema, schema)}
    leaves = {path for path in paths if not any(it.startswith(f"{path}.") for it in paths)}
    documented = config_schema.documented().keys()
    assert leaves - documented == set()
    assert documented - paths == set()


def test_the_json_schema_is_current():
    assert json.loads(config_schema.FILE.read_text()) == config_schema.generate(), "make schema"


def test_the_json_schema_takes_the_examples_and_refuses_mistakes():
    schema = json.loads(config_schema.FILE.read_text())
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    examples = re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL)
    for text in (*examples, *(file.read_text() for file in (ROOT / "configs").glob("*.yaml"))):
        jsonschema.validate(yaml.safe_load(text), schema)
    for mistake in ("models: {a: {aliases: x}}", "logToStdout: file", "peers: {p: {models: [m]}}"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(mistake), schema)
