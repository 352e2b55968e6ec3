"""Writing a benchmark's table into docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def replace_table(name, table):
    """Put a table between the comment with this name and the next `<!-- end -->`."""
    page = DOCS / "performance.md"
    before, mark, rest = page.read_text().partition(f"<!-- {name} -->\n")
    page.write_text(before + mark + table + rest[rest.index("<!-- end -->") :])
