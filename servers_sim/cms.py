"""The CMS takes articles and their revisions from draft to the website."""

import itertools
from datetime import date, timedelta
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    Lifecycle,
    Limit,
    Page,
    Record,
    Row,
    SimServer,
    ToolError,
    page,
    table,
    tool,
    ungraded,
)
from servers_sim.erp import products
from servers_sim.hr import Hr, Profile
from servers_sim.search import search
from servers_sim.staff import EmployeeId, employees, someone_in

ArticleId = Annotated[str, "An article's id, such as ART-123456."]
SectionId = Annotated[str, "A website section's id, such as SEC-123456."]
EditorId = Annotated[str, "The employee id of the section's editor, such as EMP-123456."]
Body = Annotated[str, Field(min_length=1, max_length=20_000), "The article's whole text."]
Slug = Annotated[
    str,
    Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=80),
    "The end of the article's address, such as spring-news. No two articles share one.",
]
ArticleStatus = Literal["draft", "review", "scheduled", "published"]

ARTICLE = Lifecycle[ArticleStatus](
    "article",
    revise=(["draft"], "draft"),
    submit=(["draft"], "review"),
    schedule=(["review"], "scheduled"),
    publish=(["review", "scheduled"], "published"),
    withdraw=(["review", "scheduled", "published"], "draft"),
)

_SECTIONS = ("Buying guides", "Company news", "How-to", "Stories")
_ANGLES = ("Caring for the", "A year with the", "Setting up the", "How we made the")
_STATUSES: tuple[ArticleStatus, ...] = ("published", "draft", "published", "review", "scheduled")


class Section(Record):
    section_id: str
    name: str
    editor_id: str
    notice_days: int


class Article(Record):
    article_id: str
    section_id: str
    title: str
    slug: str
    author_id: str
    product_id: str | None
    status: ArticleStatus
    publish_on: date | None

    @property
    def is_sent(self) -> bool:
        return self.status == "published"


class Revision(Record):
    revision_id: str
    article_id: str
    number: int = ungraded()
    body: str


class CurrentText(Record):
    """An article's current text is that of its newest revision."""

    current_text_id: str
    article_id: str
    body: str


@table("SEC", size=len(_SECTIONS))
def sections(row: Row) -> Section:
    return Section(
        section_id=row.id,
        name=_SECTIONS[row.index],
        editor_id=someone_in("marketing", row),
        notice_days=row.between(2, 14),
    )


@table("ART", size=len(_STATUSES), per=sections)
def articles(row: Row) -> Article:
    angle, product_index = row.distinct(tuple(itertools.product(_ANGLES, range(products.size))))
    product = row.other(products, product_index)
    title, status = f"{angle} {product.name}", _STATUSES[row.position]
    days = {"published": row.days_ago(30, 200), "scheduled": row.days_ago(-40, -20)}
    return Article(
        article_id=row.id,
        section_id=row.parent(sections).section_id,
        title=title,
        slug="-".join(title.lower().split()),
        author_id=row.other_id(employees),
        product_id=product.product_id,
        status=status,
        publish_on=days.get(status),
    )


@table("RVN", size=2, per=articles, log=True)
def revisions(row: Row) -> Revision:
    return Revision(
        revision_id=row.id,
        article_id=row.other_id(articles, row.index // 2),
        number=row.position + 1,
        body=" ".join(row.pick(row.pools.sentences) for _ in range(2 + row.position)),
    )


@table("TXT", size=1, per=articles)
def current_texts(row: Row) -> CurrentText:
    newest = row.other(revisions, 2 * row.index + 1)
    return CurrentText(current_text_id=row.id, article_id=newest.article_id, body=newest.body)


class Cms(SimServer):
    """The website's articles, from draft through review to publication."""

    hint = "A 409 can mean that the article is in another state: read it before trying again."

    @tool(policy=True)
    def list_sections(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Section]:
        """List the website's sections, each with its editor and its days of notice to schedule."""
        return page(self[sections], cursor, limit)

    @tool
    def search_articles(
        self,
        query: Annotated[str, "All or part of a title or slug. Empty for every article."] = "",
        section_id: SectionId | None = None,
        status: ArticleStatus | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Article]:
        """Find articles by title, slug, section or status. Those with no date come first."""
        own = self[articles].of(section_id) if section_id else self[articles]
        matching = search(own, query, lambda each: each.title, lambda each: each.slug)
        found = (each for each in matching if status in (None, each.status))
        latest_first = sorted(found, key=lambda each: each.publish_on or date.max, reverse=True)
        return page(latest_first, cursor, limit)

    @tool
    def get_article(self, article_id: ArticleId) -> Article:
        """Get an article's title, slug, author, featured product, status and publication date."""
        return self[articles].get(article_id)

    @tool(writes=True, read_back="cms_search_articles")
    def create_article(
        self,
        section_id: SectionId,
        title: Annotated[str, Field(min_length=1, max_length=200)],
        slug: Slug,
        author_id: EmployeeId,
        body: Body,
    ) -> Article:
        """Start a new article for the website as a draft, with its text as revision 1."""
        self[sections].get(section_id)
        self[employees].get(author_id)
        if holder := next((each for each in self[articles] if each.slug == slug), None):
            raise ToolError(409, f"The slug {slug} belongs to {holder.article_id}.")
        article = self[articles].create(
            lambda article_id: Article(
                article_id=article_id,
                section_id=section_id,
                title=title,
                slug=slug,
                author_id=author_id,
                product_id=None,
                status="draft",
                publish_on=None,
            ),
            slug,
        )
        self[current_texts].create(
            lambda key: CurrentText(current_text_id=key, article_id=article.article_id, body=body),
            article.article_id,
        )
        self.revise_article(article.article_id, body)
        return article

    @tool
    def list_revisions(
        self, article_id: ArticleId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Revision]:
        """List every version of an article's text, starting with the current one."""
        own = self[revisions].of(article_id)
        return page(sorted(own, key=lambda each: -each.number), cursor, limit)

    @tool(writes=True, read_back="cms_list_revisions")
    def revise_article(self, article_id: ArticleId, body: Body) -> Revision:
        """Replace a draft article's text with a new revision. Earlier revisions are kept."""
        ARTICLE.after("revise", self[articles].get(article_id).status)
        self[current_texts].update(self[current_texts].of(article_id)[0].current_text_id, body=body)
        number = len(self[revisions].of(article_id)) + 1
        return self[revisions].create(
            lambda revision_id: Revision(
                revision_id=revision_id, article_id=article_id, number=number, body=body
            ),
            article_id,
            number,
        )

    @tool(writes=True, read_back="cms_list_revisions")
    def restore_revision(
        self, article_id: ArticleId, number: Annotated[int, "The number of the old revision."]
    ) -> Revision:
        """Bring back an earlier text of a draft article, as its newest revision."""
        for old in self[revisions].of(article_id):
            if old.number == number:
                return self.revise_article(article_id, old.body)
        raise ToolError(404, f"{article_id} has no revision with that number.")

    @tool(writes=True, read_back="cms_get_article")
    def submit_article(self, article_id: ArticleId) -> Article:
        """Send a draft article to its section's editor for review, which locks its text."""
        return self._move(article_id, "submit", None)

    @tool(writes=True, read_back="cms_get_article", risky=True)
    def schedule_article(
        self, article_id: ArticleId, editor_id: EditorId, publish_on: date
    ) -> Article:
        """Book an article in review for a later day. A section runs one scheduled article a day."""
        section = self._section_edited_by(editor_id, article_id)
        earliest = self.today + timedelta(days=section.notice_days)
        if publish_on < earliest:
            raise ToolError(422, f"This section can schedule nothing before {earliest}.")
        for other in self[articles].of(section.section_id):
            if other.publish_on == publish_on and other.article_id != article_id:
                raise ToolError(409, f"{other.article_id} already has that day.")
        return self._move(article_id, "schedule", publish_on)

    @tool(writes=True, read_back="cms_get_article", risky=True)
    def publish_article(self, article_id: ArticleId, editor_id: EditorId) -> Article:
        """Put an article that is in review or scheduled on the website today, as its editor."""
        self._section_edited_by(editor_id, article_id)
        return self._move(article_id, "publish", self.today)

    @tool(writes=True, read_back="cms_get_article")
    def withdraw_article(self, article_id: ArticleId) -> Article:
        """Take an article out of review, off the schedule or off the website, back to draft."""
        return self._move(article_id, "withdraw", None)

    @tool(fallback_for="hr_get_employee")
    def get_author(self, employee_id: EmployeeId) -> Profile:
        """Get the website's copy of an employee's directory entry, which is kept for bylines."""
        return Hr(self.world).get_employee(employee_id)

    def _move(self, article_id: str, verb: str, publish_on: date | None) -> Article:
        status = ARTICLE.after(verb, self[articles].get(article_id).status)
        return self[articles].update(article_id, status=status, publish_on=publish_on)

    def _section_edited_by(self, editor_id: str, article_id: str) -> Section:
        section = self[sections].get(self[articles].get(article_id).section_id)
        if editor_id != section.editor_id:
            raise ToolError(403, f"Only the editor of {section.name} may release this article.")
        return section
