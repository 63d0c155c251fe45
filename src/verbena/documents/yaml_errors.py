"""libyaml's complaints, restated as what the writer did and how to mend it."""

import yaml

from verbena.documents.origin import SMART_QUOTES, Origin, refusal, smart_quotes, too_deep
from verbena.findings import InputError


def explain(error: yaml.YAMLError, text: str, origin: Origin, depth: int) -> InputError:
    if isinstance(error, yaml.reader.ReaderError):
        row = text.encode().count(b"\n", 0, error.position)
        message = "This line has a character that YAML forbids."
        return refusal("not-text", origin.file, origin.line(row), message, "Type the line again.")
    assert isinstance(error, yaml.MarkedYAMLError) and error.problem_mark
    rows = text.rstrip("\n").split("\n")
    problem, context = error.problem or "", error.context or ""
    row = error.problem_mark.line
    opened = error.context_mark.line if error.context_mark else row
    at_end = error.problem_mark.index >= len(text.rstrip())
    if "simple key" in context or "quoted scalar" in context:
        row = opened
    row = min(row, len(rows) - 1)
    if "nesting depth" in problem:  # libyaml looks far enough ahead to meet its own limit first.
        return too_deep(origin.file, origin.line(row), depth)
    source = rows[row]
    if any(quote in source for quote in SMART_QUOTES):
        return smart_quotes(origin.file, origin.line(row))

    if source.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        message, fix = "This is a merge conflict's marker.", "Resolve the conflict."
    elif source.lstrip().startswith("```"):
        message, fix = "This is a Markdown fence.", "Keep only what is between the fences."
    elif source.lstrip(" -").startswith("\t") and "flow" not in context:
        message, fix = "This line is indented with a tab, which YAML forbids.", "Use spaces."
    elif "{{" in source:
        message, fix = "This line is a template, not YAML.", "Render the template first."
    elif "quoted scalar" in context and "escape" not in problem:
        message = "A quote opened here is never closed."
        fix = "Add the quote, or the rest if the text was cut short."
    elif "flow" in context and at_end:
        message = "The text ends early, with a bracket still open."
        fix = "Close the bracket, or add the rest if the text was cut short."
    elif "flow" in context:
        message = f"The bracket on line {origin.line(opened)} is not followed by valid items."
        fix = "Add the missing comma or closing bracket."
    elif "alias" in context or "cannot start any token" in problem:
        message, fix = "A value starts with a character that YAML reserves.", "Quote the value."
    else:
        message = f"This is not valid YAML: {f'{problem} {context}'.strip()}."
        fix = "Check the indentation and the ': ' after each key, here and on the line above."
    return refusal("syntax", origin.file, origin.line(row), message, fix)
