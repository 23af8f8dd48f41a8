"""Finds the changes to an OpenAPI schema that would break a program written against the old one."""

METHODS = ("get", "put", "post", "patch", "delete")
LOWER_BOUNDS = ("minimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "maxLength", "maxItems")


def breaking_changes(old, new):
    return sorted(set(_Comparison(old, new).operations()))


class _Comparison:
    def __init__(self, old, new):
        self.old, self.new = old, new

    def operations(self):
        for path, item in self.old["paths"].items():
            for method in set(item) & set(METHODS):
                where = f"{method.upper()} {path}"
                if now := self.new["paths"].get(path, {}).get(method):
                    yield from self._operation(where, item[method], now)
                else:
                    yield f"{where} is gone"

    def _operation(self, where, old, new):
        yield from self._schema(f"{where} parameter", _parameters(old), _parameters(new), sent=True)
        bodies = (each.get("requestBody", {}) for each in (old, new))
        yield from self._content(f"{where} body", *bodies, sent=True)
        for status, reply in old.get("responses", {}).items():
            if status in new.get("responses", {}):
                yield from self._content(f"{where} reply", reply, new["responses"][status], False)
            elif status.startswith("2"):
                yield f"{where} no longer answers {status}"

    def _content(self, where, old, new, sent):
        if sent and new.get("required") and not old.get("required"):
            yield f"{where} is newly required"
        for kind, content in old.get("content", {}).items():
            if kind in new.get("content", {}):
                schemas = (each.get("schema", {}) for each in (content, new["content"][kind]))
                yield from self._schema(where, *schemas, sent)
            else:
                yield f"{where} is no longer {kind}"

    def _schema(self, where, old, new, sent, seen=()):
        """What callers send may only widen, and what they get back may only gain fields."""
        old, new = _resolved(old, self.old), _resolved(new, self.new)
        if old in seen:
            return
        seen = (*seen, old)
        for key in ("type", "format"):
            if key in old and old[key] != new.get(key, old[key] if sent else None):
                yield f"{where} changed its {key}"
        wide, narrow = (new, old) if sent else (old, new)
        if narrow.get("nullable") and not wide.get("nullable"):
            yield f"{where} changed whether it may be null"
        if "enum" in new and (sent or "enum" in old):
            lost = set(old.get("enum", ["any other value"])) - set(new["enum"])
            yield from (f"{where} lost {value}" for value in lost)
        for name in set(wide.get("required", [])) - set(narrow.get("required", [])):
            yield f"{where}.{name} is {'newly required' if sent else 'no longer always there'}"
        if sent:
            tighter = [k for k in LOWER_BOUNDS if k in new and (k not in old or new[k] > old[k])]
            tighter += [k for k in UPPER_BOUNDS if k in new and (k not in old or new[k] < old[k])]
            yield from (f"{where} has a tighter {key}" for key in tighter)
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self._schema(
                    f"{where}.{name}", field, new["properties"][name], sent, seen
                )
            else:
                yield f"{where}.{name} is gone"
        for key in ("items", "additionalProperties"):
            if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
                yield from self._schema(f"{where}[]", old[key], new[key], sent, seen)
        for choice in old.get("oneOf", []):
            options = new.get("oneOf", [new])
            if all(any(self._schema(where, choice, each, sent, seen)) for each in options):
                yield f"{where} lost one of its forms"


def _parameters(operation):
    listed = operation.get("parameters", [])
    return {
        "properties": {each["name"]: each.get("schema", {}) for each in listed},
        "required": [each["name"] for each in listed if each.get("required")],
    }


def _resolved(schema, document):
    if "$ref" in schema:
        return _resolved(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    merged = {key: value for key, value in schema.items() if key != "allOf"}
    for part in schema.get("allOf", []):
        merged = _resolved(part, document) | merged
    return merged
