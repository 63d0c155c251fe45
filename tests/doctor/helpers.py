from pathlib import Path

from tests.command import verbena_json

FIELD = Path(__file__).parents[1] / "cases/field"


def case(number):
    (folder,) = FIELD.glob(f"{number:02}-*")
    return folder


def found(*arguments, status=1):
    """The findings, by code."""
    by_code = {}
    for each in verbena_json(*arguments, status=status)["findings"]:
        by_code.setdefault(each["code"], []).append(each)
    return by_code


def errors(findings):
    return {code for code, listed in findings.items() if listed[0]["severity"] == "error"}


def text(listed):
    return " ".join(f"{each['subject']} {each['message']} {each['fix']}" for each in listed)
