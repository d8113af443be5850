"""What the scenarios of the official MCP suite ask a server to offer. Their descriptions name each item."""

from typing import Any

Json = dict[str, Any]

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def embedded(uri: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(**properties: Json) -> Json:
    schema = {"type": "object", "properties": properties}
    return {"method": "elicitation/create", "params": {"message": "Fill this in.", "requestedSchema": schema}}


STRING = {"type": "string"}
OPTIONS = STRING | {"enum": ["a", "b"]}
TITLED = [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}]
NAME = form(name=STRING)
ROOTS = {"method": "roots/list", "params": {}}
SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("What is the capital of France?")}], "maxTokens": 100},
}

RESULTS: dict[str, list[Json]] = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": WAV, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Several."), IMAGE, embedded("test://mixed-content-resource")],
}

# The rounds of input that a tool or a prompt asks for.
INPUTS: dict[str, list[dict[str, Json]]] = {
    "test_sampling": [{"sample": SAMPLE}],
    "test_missing_capability": [{"sample": SAMPLE}],
    "test_elicitation": [{"user": form(username=STRING, email=STRING)}],
    "test_streaming_elicitation": [{"user_name": NAME}],
    "test_elicitation_sep1034_defaults": [
        {
            "defaults": form(
                name=STRING | {"default": "John Doe"},
                age={"type": "integer", "default": 30},
                score={"type": "number", "default": 95.5},
                status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
                verified={"type": "boolean", "default": True},
            )
        }
    ],
    "test_elicitation_sep1330_enums": [
        {
            "enums": form(
                untitledSingle=OPTIONS,
                titledSingle=STRING | {"oneOf": TITLED},
                legacyEnum=OPTIONS | {"enumNames": ["A", "B"]},
                untitledMulti={"type": "array", "items": OPTIONS},
                titledMulti={"type": "array", "items": {"anyOf": TITLED}},
            )
        }
    ],
    "test_input_required_result_elicitation": [{"user_name": NAME}],
    "test_input_required_result_sampling": [{"capital_question": SAMPLE}],
    "test_input_required_result_capabilities": [{"sample": SAMPLE}],
    "test_input_required_result_list_roots": [{"client_roots": ROOTS}],
    "test_input_required_result_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_tampered_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_multiple_inputs": [{"user_name": NAME, "greeting": SAMPLE, "client_roots": ROOTS}],
    "test_input_required_result_multi_round": [{"step1": NAME}, {"step2": form(color=STRING)}],
    "test_input_required_result_prompt": [{"user_context": form(context=STRING)}],
}
PROMPTS = [
    "test_simple_prompt",
    "test_prompt_with_arguments",
    "test_prompt_with_embedded_resource",
    "test_prompt_with_image",
    "test_input_required_result_prompt",
]
CHANGES = {"test_trigger_tool_change": "tools", "test_trigger_prompt_change": "prompts"}
LOGGING = ["test_tool_with_logging", "test_logging_tool"]
TOOLS = [
    *RESULTS,
    *(name for name in INPUTS if name not in PROMPTS),
    *CHANGES,
    *LOGGING,
    "test_error_handling",
    "test_tool_with_progress",
]
RESOURCES: dict[str, Json] = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id":"123"}'},
}
SCHEMA_2020_12 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": STRING, "email": STRING},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
SCHEMAS: dict[str, Json] = {name: {"type": "object"} for name in TOOLS} | {"json_schema_2020_12_tool": SCHEMA_2020_12}


def described(name: str) -> Json:
    return {"name": name, "description": f"For the scenario of {name}."}


LISTS: dict[str, Json] = {
    "tools/list": {"tools": [described(name) | {"inputSchema": schema} for name, schema in SCHEMAS.items()]},
    "prompts/list": {"prompts": [described(name) for name in PROMPTS]},
    "resources/list": {"resources": [described(uri) | {"uri": uri} for uri in RESOURCES]},
    "resources/templates/list": {"resourceTemplates": [described("t") | {"uriTemplate": "test://template/{id}/data"}]},
}


def prompt(name: str, arguments: Json) -> Json:
    content = text(f"Arguments: {arguments}")
    if name == "test_prompt_with_image":
        content = IMAGE
    elif name == "test_prompt_with_embedded_resource":
        content = embedded(arguments["resourceUri"])
    return {"messages": [{"role": "user", "content": content}]}
