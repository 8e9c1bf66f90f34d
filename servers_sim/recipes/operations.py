"""Tasks about files, logs and alerts."""

from complexmcp.authoring import Plan, recipe


@recipe
def find_file(plan: Plan) -> str:
    """Pick the one right tool, and call it once."""
    found = plan.call("files_find_file", pattern="error.log")["items"].where(kind="file")

    plan.answer("path", "id", found["path"], "the file's full path")
    return "Find the file named error.log."
