"""What YAML would misread or blow up is kept as written, or refused."""

import json

import pytest

import complexmcp as cm
from complexmcp.scenario.load import parse_yaml
from complexmcp.terminal.options import parse_assignment


def field(answer):
    task = cm.make_task(f"{{tasks: [{{prompt: Which, answer: {answer}}}]}}")
    return task.answer_fields[0]


@pytest.mark.parametrize(
    ("written", "kind", "expected"),
    [
        ('"007"', "text", "007"),
        ("no", "text", "no"),
        ("12:30", "text", "12:30"),
        ("=", "text", "="),
        ("!!binary aGk=", "text", "aGk="),
        ("1234-56-78", "text", "1234-56-78"),
        ("2026-03-01", "date", "2026-03-01"),
        ("2026-03-01T09:00:00Z", "date", "2026-03-01T09:00:00Z"),
        ("-7", "number", -7),
        ("2.0", "number", 2),
        ("0.00001", "number", 1e-5),
        ("1e-05", "number", 1e-5),
        ("{owner: null}", "text", None),
    ],
)
def test_an_answer_is_what_was_written(written, kind, expected):
    assert (field(written).kind, field(written).expected) == (kind, expected)


@pytest.mark.parametrize("key", ["answer", "arguments", "yields"])
@pytest.mark.parametrize("written", ["007", "1.10", "0x1F", "12e45", "1_000", "+4930123", ".nan"])
def test_what_could_be_text_or_a_number_is_refused(key, written):
    with pytest.raises(cm.ScenarioError, match=r"line 2, column 10: .* text or a number"):
        parse_yaml(f"{key}:\n  name: [{written}]")


@pytest.mark.parametrize("text", ["{city: Paris, France}", "{total: 1,234}", "\n  colour: #fff"])
def test_an_answer_cut_by_a_comma_or_a_hash_is_refused(text):
    with pytest.raises(cm.ScenarioError, match="has no value; put text that has a comma"):
        parse_yaml(f"answer: {text}")


def test_names_and_a_servers_settings_keep_their_spelling():
    text = "{name: 1.10, args: [007, 0x1F], env: {PIN: 007, 01: 2026-03-01}, rate: 0.10}"
    assert parse_yaml(text) == {
        "name": "1.10",
        "args": ["007", "0x1F"],
        "env": {"PIN": "007", "01": "2026-03-01"},
        "rate": 0.1,
    }


def test_set_reads_a_value_as_the_file_would_at_that_key():
    assert parse_assignment("mcp_servers.fs.args[0]=007")[1] == "007"
    with pytest.raises(cm.ScenarioError, match="text or a number"):
        parse_assignment("tasks[0].answer.code=007")


def test_an_emoji_that_json_escaped_is_one_character():
    assert parse_yaml(json.dumps({"🚪": "Tür 🚪"})) == {"🚪": "Tür 🚪"}


def test_an_accent_is_the_same_whether_or_not_it_is_part_of_its_letter():
    assert field("Zu\u0308rich").accepts("ZÜRICH")
    assert not field("Zu\u0308rich").accepts("Zurich")


def test_aliases_and_merges_repeat_a_value():
    rules = parse_yaml("[&rule {kind: slow, rate: 0.1}, {<<: *rule, rate: 0.2}]")
    assert rules == [{"kind": "slow", "rate": 0.1}, {"kind": "slow", "rate": 0.2}]


def test_the_largest_and_the_deepest_files_are_read():
    assert parse_yaml("a: 1".ljust(200_000)) == {"a": 1}
    assert parse_yaml(deepest := "[" * 20 + "]" * 20) == json.loads(deepest)


def multiplied(shape):
    levels = (f"&a{n + 1} " + shape % ", ".join([f"*a{n}"] * 9) for n in range(9))
    return f"[&a0 {{laugh: {'ha' * 50}}}, {', '.join(levels)}]"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: 1".ljust(200_001), "200,000 bytes long at the most"),
        ("[" * 21 + "]" * 21, "column 21: it is nested more than 20 deep$"),
        (multiplied("[%s]"), "aliases expand to over 400,000 characters"),
        (multiplied("{<<: [%s]}"), "aliases expand to over 400,000 characters"),
        ("&self [*self]", "more than 20 deep once its aliases are followed"),
        ("&self {<<: *self}", "more than 20 deep once its aliases are followed"),
        ("prompt: {{name}}", "expected a key"),
        ("```yaml\ntasks: a\n```", "Markdown fence"),
        ("tasks:\n- job:\xa0release", "line 2, column 3: .* a no-break space"),
        ("name: Café au lait".encode("cp1252"), "save the file as UTF-8"),
        ("!!python/name:os.getcwd", "not valid YAML"),
        ("!!bool maybe", "not valid YAML"),
        ("%YAML 1.3\n---\na: 1", "not valid YAML"),
    ],
    ids=lambda text: str(text[:20]),
)
def test_a_file_past_a_limit_or_outside_plain_yaml_is_refused(text, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        parse_yaml(text)
