from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.cms import articles, revisions, sections
from tests.sandbox import Sandbox


def draft(site, slug):
    section = site.first(sections)
    where = {"section_id": section.section_id, "author_id": section.editor_id}
    return {**where, "title": "News", "slug": slug, "body": "First."}


def in_days(site, days):
    return str(site.world.seeded.today + timedelta(days=days))


def test_a_slug_must_be_well_formed_and_free():
    site = Sandbox()
    assert site.refusal("cms_create_article", **draft(site, "Not a slug")).status == 400
    assert (
        site.refusal("cms_create_article", **draft(site, site.first(articles).slug)).status == 409
    )


def test_restoring_a_revision_adds_to_the_history():
    site = Sandbox()
    article_id = site.call("cms_create_article", **draft(site, "news"))["article_id"]
    site.call("cms_revise_article", article_id=article_id, body="Second.")
    site.call("cms_restore_revision", article_id=article_id, number=1)
    history = site.call("cms_list_revisions", article_id=article_id)["items"]
    texts = [(each["number"], each["body"]) for each in history]
    assert texts == [(3, "First."), (2, "Second."), (1, "First.")]


def test_scheduling_needs_the_editor_enough_notice_and_a_free_day():
    site = Sandbox()
    section = site.first(sections)
    own = {each.status: each for each in site[articles].of(section.section_id)}
    sound = {
        "article_id": own["review"].article_id,
        "editor_id": section.editor_id,
        "publish_on": in_days(site, section.notice_days),
    }
    for flaw, status in (
        ({"editor_id": "EMP-1"}, 403),
        ({"publish_on": in_days(site, section.notice_days - 1)}, 422),
        ({"publish_on": str(own["scheduled"].publish_on)}, 409),
    ):
        assert site.refusal("cms_schedule_article", **sound | flaw).status == status
    assert site.call("cms_schedule_article", **sound)["status"] == "scheduled"


class Publishing(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_site(self, seed):
        self.site = Sandbox(seed)
        self.section = self.site.first(sections)

    @rule(slug=st.sampled_from(["one", "two"]))
    def create(self, slug):
        self.site.attempt("cms_create_article", **draft(self.site, slug))

    @rule(
        at=st.integers(-2, 4),
        verb=st.sampled_from(["revise", "submit", "schedule", "publish", "withdraw"]),
    )
    def move(self, at, verb):
        before = self.site[articles].of(self.section.section_id)[at]
        editor = {"editor_id": self.section.editor_id}
        arguments, allowed_from = {
            "revise": ({"body": "Again."}, {"draft"}),
            "submit": ({}, {"draft"}),
            "schedule": (editor | {"publish_on": in_days(self.site, 15)}, {"review"}),
            "publish": (editor, {"review", "scheduled"}),
            "withdraw": ({}, {"review", "scheduled", "published"}),
        }[verb]
        if self.site.attempt(f"cms_{verb}_article", article_id=before.article_id, **arguments):
            assert before.status in allowed_from

    @invariant()
    def slugs_and_slots_are_unique_and_histories_have_no_gaps(self):
        own = self.site[articles].of(self.section.section_id)
        slots = [each.publish_on for each in own if each.status == "scheduled"]
        assert len({*slots}) == len(slots)
        assert len({each.slug for each in own}) == len(own)
        for each in own:
            assert (each.publish_on is None) == (each.status in ("draft", "review"))
            numbers = sorted(old.number for old in self.site[revisions].of(each.article_id))
            assert numbers == list(range(1, max(numbers) + 1))


TestPublishing = Publishing.TestCase
