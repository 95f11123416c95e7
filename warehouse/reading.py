"""Telling a statement that only reads from one that could write a file. A read-only database allows both."""

import duckdb

from warehouse.errors import InputError

_READING_STATEMENTS = {"SELECT", "MULTI", "CALL"}
"""MULTI is a PIVOT, which first makes a temporary type of its columns."""
_READING_PRAGMAS = ("table_info", "show", "version", "database_", "storage_info", "functions", "collations", "platform")
_SIDE_EFFECT_FUNCTIONS = (
    "enable_",
    "force_checkpoint",
    "checkpoint",
    "json_execute_serialized_sql",
    "add_grammar_extension",
)
_REFUSAL = "The warehouse is read-only, and `sql` writes no file: give one query that only reads."


def require_reading(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    statements = connection.extract_statements(sql)
    tokens = _tokens(sql)
    if len(statements) != 1:
        raise InputError(_REFUSAL)
    words = [word.lower().strip('"') for _, word in tokens]
    kind = statements[0].type.name
    if words[0] == "explain":  # with ANALYZE it runs the statement
        return require_reading(connection, _explained(connection, sql, tokens))
    if kind not in _READING_STATEMENTS and not (kind == "PRAGMA" and words[1].startswith(_READING_PRAGMAS)):
        raise InputError(_REFUSAL)
    if kind == "MULTI" and words[0] not in (
        "pivot",
        "pivot_wider",
        "select",
        "from",
        "with",
        "(",
        "describe",
        "summarize",
    ):
        raise InputError(_REFUSAL)
    for index, word in enumerate(words):
        is_call = words[index + 1 : index + 2] == ["("]
        in_a_cte = word == "copy" and words[index - 1] == "(" and words[index - 2] in ("as", "materialized")
        if in_a_cte or (is_call and (word.startswith(_SIDE_EFFECT_FUNCTIONS) or "external_resource" in word)):
            raise InputError(_REFUSAL)
        if is_call and word == "query":  # it runs a string
            if not (words[index + 2].startswith("'") and words[index + 3] == ")"):
                raise InputError("query() takes one plain string here, so that it can be seen to only read.")
            require_reading(connection, tokens[index + 2][1][1:-1].replace("''", "'"))
    return None


def _tokens(sql: str) -> list[tuple[int, str]]:
    """The tokens of the SQL, each with the byte that it starts at, without comments. Brackets stand alone."""
    encoded = sql.encode()
    starts_and_kinds = duckdb.tokenize(sql)
    ends = [start for start, _ in starts_and_kinds[1:]] + [len(encoded)]
    tokens = []
    for (start, kind), end in zip(starts_and_kinds, ends, strict=False):
        if kind.name != "comment":
            tokens.append((start, encoded[start:end].decode(errors="replace").strip()))
    return tokens


def _explained(connection: duckdb.DuckDBPyConnection, sql: str, tokens: list[tuple[int, str]]) -> str:
    """The statement that follows EXPLAIN and its options: the longest ending of `sql` that is a statement itself."""
    for start, word in tokens[1:]:
        if word.lower() in ("analyze", "analyse"):
            continue
        rest = sql.encode()[start:].decode()
        try:
            if connection.extract_statements(rest):
                return rest
        except duckdb.ParserException:
            continue
    raise InputError(_REFUSAL)
