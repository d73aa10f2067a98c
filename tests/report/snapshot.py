import os
from pathlib import Path


def assert_snapshot(name, text):
    """UPDATE_SNAPSHOTS=1 accepts the new text."""
    path = Path(__file__).with_name("snapshots") / name
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")
