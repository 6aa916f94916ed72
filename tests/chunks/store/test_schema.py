from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from chunks.store.catalog import Contents
from chunks.store.schema import schema_of

_LABELS = ("$ref", "$defs", "title", "description")


def test_the_catalog_is_checked_as_pydantic_would_check_it():
    def spelled_out(node, named):
        if isinstance(node, list):
            return [spelled_out(each, named) for each in node]
        if not isinstance(node, dict):
            return node
        node = named[node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node
        return {key: spelled_out(each, named) for key, each in node.items() if key not in _LABELS}

    own, usual = GenerateJsonSchema().generate(schema_of(Contents)), TypeAdapter(Contents).json_schema()
    assert spelled_out(own, {}) == spelled_out(usual, usual["$defs"])
