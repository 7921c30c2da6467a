import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from dsh_resume.ir.codec import encode_document
from dsh_resume.ir.schemas import schemas
from tests.ir.helpers import BASE_ONLY, SESSION

FOLDER = Path(__file__).parents[2] / "schemas"
DOCUMENT = json.loads(b"".join(encode_document(SESSION)))


def validator(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.schema.json").read_bytes()))


@pytest.mark.parametrize(("name", "schema"), schemas().items(), ids=list(schemas()))
def test_the_published_schemas_match_the_code(name, schema):
    Draft202012Validator.check_schema(schema)
    assert json.loads((FOLDER / name).read_bytes()) == schema, "run: python -m dsh_resume.ir.schemas schemas"


def test_a_document_and_its_ir_layers_are_valid():
    validator("session").validate(DOCUMENT)
    validator("environment").validate(DOCUMENT["environment"])
    for node in DOCUMENT["messages"]:
        validator("extension").validate(node)


def test_the_base_ir_layer_alone_is_valid_and_admits_nothing_more():
    validator("base").validate(BASE_ONLY)
    validator("session").validate(BASE_ONLY)
    assert not validator("base").is_valid(DOCUMENT)


@pytest.mark.parametrize("node", [{}, {"role": "system"}, {"role": "user", "parts": [{"type": "call"}]}])
def test_a_wrong_message_is_invalid(node):
    assert not validator("session").is_valid({"version": 1, "messages": [node]})
