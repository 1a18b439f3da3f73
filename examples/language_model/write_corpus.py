"""Writes two small corpora as JSON Lines, from Python's own manual and standard library."""

import json
from pathlib import Path
from pydoc_data.topics import topics

modules = sorted(Path(json.__file__).parents[1].glob("[a-c]*.py"))
Path("corpus").mkdir(exist_ok=True)
for name, texts in [("prose", topics.values()), ("code", (path.read_text("utf-8") for path in modules))]:
    Path(f"corpus/{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
