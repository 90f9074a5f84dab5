"""Records as a stranger might contribute them: of a plugin and a dataset that are not here."""

import json
from pathlib import Path

from markdown_it import MarkdownIt

from fewbench.hashing import digest

SHORT = {"name": "short", "iterations": 100}


def write_record(title, correct, *, seed=0, code="new", recipe=(), options=(), **fields):
    """An episode has 20 queries. The title enters the recipe, unless one is given."""
    recipe = {"backbone": {"name": "net"}, "rule": {"name": "theirs"}} | dict(
        recipe or {"rule": {"name": title}}
    )
    options = {
        "dataset": "birds",
        "ways": 5,
        "shots": 1,
        "queries": 4,
        "recipe": recipe,
        "episode_seed": 0,
        "validation_episodes": 10,
        "validate_every": 50,
        "episodes": len(correct),
    } | dict(options)
    fingerprint = fields.get("fingerprint", "f00d")

    def hashes(seed):
        return {"identity": digest(options, seed), "key": digest(options, seed, code, fingerprint)}

    record = {
        "cell": "theirs/5w1s",
        "title": title,
        "status": "done",
        **hashes(seed),
        "model": "0",
        "first_seed": hashes(0),
        "budget": SHORT,
        "options": options | {"seed": seed},
        "fingerprint": fingerprint,
        "transductive": recipe.get("statistics", "queries") == "queries",
        "parameters": 1234,
        "correct": [int(n) for n in correct] if fields.get("status", "done") == "done" else [],
        "curves": {"validation accuracy": {"iterations": [50, 100], "values": [0.3, 0.4]}},
        "timings": {"pretraining_seconds": 60, "training_seconds": 100, "validation_seconds": 20},
        "machine": "abcd1234",
        "device": "Their GPU",
        "threads": 1,
        "versions": {"torch": "2.11"},
        "finished": "2026-03-04T05:06:07Z",
    } | fields
    file = Path(f"results/records/birds/theirs.5w1s.{record['identity']}.{record['key']}.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(record))
    return file


def tables_in(markdown):
    """As a Markdown parser sees them: each heading, with its table's lines as dictionaries."""
    tables, heading, lines = [], None, []
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = text_of(tokens[at + 1])
        elif token.type == "tr_open":
            lines.append([])
        elif token.type in ("th_open", "td_open"):
            lines[-1].append(text_of(tokens[at + 1]))
        elif token.type == "table_close":
            tables.append((heading, [dict(zip(lines[0], x, strict=True)) for x in lines[1:]]))
            lines = []
    return tables


def text_of(inline):
    assert {child.type for child in inline.children} <= {"text"}, inline.content
    return "".join(child.content for child in inline.children)
