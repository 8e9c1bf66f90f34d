from posixpath import basename, dirname

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.files.disk import nodes
from tests.sandbox import Sandbox

NOTES = "/tmp/notes.txt"


@pytest.fixture
def host():
    host = Sandbox()
    host.call("files_write_text", path=NOTES, content="one\nTwo\nthree\n")
    return host


def paths(reply):
    return [each["path"] for each in reply["items"]]


@pytest.mark.parametrize("seed", range(5))
def test_one_file_is_named_error_log_and_others_nearly_are(seed):
    host = Sandbox(seed)
    [path] = paths(host.call("files_find_file", pattern="error.log"))
    assert paths(host.call("files_find_file", pattern="**/error.log")) == [path]
    nearly = map(basename, paths(host.call("files_find_file", pattern="error.log?*")))
    assert sorted(nearly) == ["error.log.1", "error.log.2", "error.log.bak"]


def test_a_search_keeps_to_its_directory_and_survives_a_broken_glob(host):
    assert paths(host.call("files_find_file", pattern="*", directory="/tmp")) == [NOTES]
    assert paths(host.call("files_find_file", pattern="[z-a]*[")) == []


def test_a_listing_shows_only_what_is_directly_inside(host):
    assert paths(host.call("files_list_directory", path="/")) == ["/archive", "/srv", "/tmp"]


def test_a_path_is_normalised_and_never_leads_to_a_real_file(host, tmp_path):
    assert host.call("files_get_info", path="//../srv/../tmp/./notes.txt")["path"] == NOTES
    assert host.refusal("files_get_info", path="notes.txt").status == 400
    (tmp_path / "real.txt").write_text("real")
    assert host.refusal("files_read_text", path=str(tmp_path / "real.txt")).status == 404


def test_appended_text_shows_in_every_kind_of_read(host):
    host.call("files_append_text", path=NOTES, content="é\n")
    assert host.call("files_read_text", path=NOTES)["content"] == "one\nTwo\nthree\né\n"
    assert host.call("files_tail", path=NOTES, lines=2)["content"] == "three\né\n"
    found = host.call("files_grep", path=NOTES, text="tWO")["items"]
    assert found == [{"line_number": 2, "line": "Two"}]
    usage = host.call("files_disk_usage", path="/tmp")
    assert (usage["files"], usage["size_bytes"]) == (1, 4 + 4 + 6 + 3)


def test_a_copy_is_identical_until_it_is_changed(host):
    copy = host.call("files_copy", source=NOTES, path="/archive/notes.txt")["path"]
    assert len({host.call("files_checksum", path=path)["sha256"] for path in (NOTES, copy)}) == 1
    host.call("files_write_text", path=copy, content="one\nthree\n")
    assert "\n-Two\n" in host.call("files_compare", path=NOTES, other_path=copy)["diff"]
    assert host.refusal("files_copy", source=NOTES, path=copy).status == 409


def test_a_directory_moves_with_its_contents_but_not_into_itself(host):
    host.call("files_make_directory", path="/tmp/old")
    host.call("files_move", source=NOTES, path="/tmp/old/kept.txt")
    assert host.refusal("files_move", source="/tmp/old", path="/tmp/old/older").status == 422
    assert host.refusal("files_delete", path="/tmp/old").status == 409
    host.call("files_move", source="/tmp/old", path="/archive/old")
    assert paths(host.call("files_find_file", pattern="kept.txt")) == ["/archive/old/kept.txt"]


def test_a_locked_file_cannot_be_changed_until_it_is_unlocked(host):
    host.call("files_set_read_only", path=NOTES, read_only=True)
    assert host.refusal("files_write_text", path=NOTES, content="").status == 403
    assert host.refusal("files_delete", path=NOTES).status == 403
    host.call("files_set_read_only", path=NOTES, read_only=False)
    host.call("files_delete", path=NOTES)
    assert host.refusal("files_get_info", path=NOTES).status == 404
    assert host.refusal("files_set_read_only", path="/", read_only=False).status == 403


def test_a_file_cannot_grow_without_bound(host):
    assert host.refusal("files_append_text", path=NOTES, content="x" * 20_000).status == 422


class Tidying(RuleBasedStateMachine):
    places = st.sampled_from(["/", "/tmp", "/tmp/a", "/tmp/a/", "/tmp/a/b", "/tmp/ab", "/tmp/ab/b"])

    @initialize()
    def boot(self):
        self.host = Sandbox()

    @rule(path=places)
    def write(self, path):
        self.host.attempt("files_write_text", path=path, content="text")

    @rule(tool=st.sampled_from(["files_make_directory", "files_delete"]), path=places)
    def make_or_delete(self, tool, path):
        self.host.attempt(tool, path=path)

    @rule(tool=st.sampled_from(["files_move", "files_copy"]), source=places, path=places)
    def move_or_copy(self, tool, source, path):
        self.host.attempt(tool, source=source, path=path)

    @invariant()
    def the_nodes_form_a_tree(self):
        everything = list(self.host[nodes])
        kinds = {node.path: node.kind for node in everything}
        assert len(kinds) == len(everything)
        assert {kinds[dirname(path)] for path in kinds} == {"directory"}


TestTidying = Tidying.TestCase
TestTidying.settings = settings(max_examples=25, stateful_step_count=20, deadline=None)
