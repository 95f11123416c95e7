"""All that a user's program can name, as a list of lines. It reaches the product through released names only."""

import dataclasses
import inspect

import typer.main

import haspi_assets


def commands():
    from haspi_assets.cli import app

    for name, command in typer.main.get_command(app).commands.items():
        for place, parameter in enumerate(command.params):
            for flag in parameter.opts:
                yield f"command {name} {flag if flag.startswith('-') else f'argument {place}'}"


def study_keys():
    schema = haspi_assets.Study.model_json_schema()

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if "const" in (method := node.get("properties", {}).get("method", {})):
            path += f"({method['const']})"
        for choice in node.get("enum", ()):
            yield f"key {path} takes {choice}"
        for name, inner in node.get("properties", {}).items():
            yield f"key {path}.{name}"
            if isinstance(inner.get("default"), str | int | float):
                yield f"key {path}.{name} defaults to {inner['default']}"
            yield from walk(inner, f"{path}.{name}")
        for inner in [*node.get("anyOf", ()), *node.get("oneOf", ())]:
            yield from walk(inner, path)
        for inner in (node.get("items"), node.get("additionalProperties")):
            if isinstance(inner, dict) and inner.get("$ref") != "#/$defs/JsonValue":
                yield from walk(inner, f"{path}.*")

    return walk(schema, "study")


def python_names():
    def arguments(name, function):
        yield f"python {name}"
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            position = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"python {name}({parameter.name}{default}){position}"
            yield f"python {name}({parameter.name}){position}"  # one that was required may gain a default

    for name in haspi_assets.__all__:
        if inspect.isfunction(exported := getattr(haspi_assets, name)):
            yield from arguments(name, exported)
            continue
        yield f"python {name}"
        for field in dataclasses.fields(exported) if dataclasses.is_dataclass(exported) else ():
            yield f"python {name}.{field.name}"
        for member, value in vars(exported).items():
            if not member.startswith(("_", "model_")):
                yield from arguments(f"{name}.{member}", value) if callable(value) else [f"python {name}.{member}"]


def dagster_names(definitions):
    graph = definitions.resolve_asset_graph()
    for key in graph.get_all_asset_keys():
        partitions = graph.get(key).partitions_def
        yield f"asset {key.to_user_string()} {' '.join(partitions.get_partition_keys()) if partitions else ''}".strip()
    yield from (f"check {key.to_user_string()}" for key in graph.asset_check_keys)
    for kind in ("jobs", "sensors", "schedules"):
        yield from (f"{kind} {named.name}" for named in getattr(definitions, kind))
    yield from (f"resource {name}" for name in definitions.resources)


def columns(connection):
    listed = "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal"
    return ["column {}.{}.{} {}".format(*row) for row in connection.sql(listed).fetchall()]


def report_keys(report):
    def walk(node, path):
        for item in node if isinstance(node, list) else ():
            yield from walk(item, f"{path}.*")
        for key, inner in node.items() if isinstance(node, dict) else ():
            yield f"json {path}.{key}"
            yield from walk(inner, f"{path}.{key}")

    return sorted(set(walk(report, "report")))


def surface(definitions, connection):
    return sorted({*commands(), *study_keys(), *python_names(), *dagster_names(definitions), *columns(connection)})
