"""These tools read and change the document store."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.docs import (
    Access,
    DocComment,
    DocTemplate,
    Document,
    DocumentStatus,
    DocumentSummary,
    Folder,
    Share,
    doc_comments,
    doc_templates,
    documents,
    folders,
)
from servers_sim.search import search_words
from servers_sim.staff import EmployeeId, Team, employees

MAX_BODY_CHARS = 50_000

DocumentId = Annotated[str, "A document's id, such as DOC-123456."]
FolderId = Annotated[str, "A folder's id, such as FLD-123456."]
Title = Annotated[str, Field(min_length=1, max_length=200)]
Markdown = Annotated[str, Field(min_length=1, max_length=MAX_BODY_CHARS), "Markdown text."]

DOCUMENT = Lifecycle[DocumentStatus](
    "document",
    edit=(["draft"], "draft"),
    delete=(["draft"], "draft"),
    submit=(["draft"], "in_review"),
    approve=(["in_review"], "approved"),
    publish=(["approved"], "published"),
    withdraw=(["in_review", "approved", "published"], "draft"),
)

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


def _newest_first(found: Iterable[Document]) -> list[DocumentSummary]:
    return [
        DocumentSummary(
            document_id=each.document_id,
            folder_id=each.folder_id,
            title=each.title,
            status=each.status,
            created_on=each.created_on,
        )
        for each in sorted(found, key=lambda each: each.created_on, reverse=True)
    ]


def _check_length(chars: int) -> None:
    if chars > MAX_BODY_CHARS:
        raise ToolError(
            422, f"A document holds {MAX_BODY_CHARS} characters at most.", advice="Split it."
        )


def _check_may_comment(document: Document, employee_id: str) -> None:
    allowed = [share.employee_id for share in document.shares if share.access != "view"]
    if employee_id not in (document.owner_id, *allowed):
        raise ToolError(403, f"Share the document with {employee_id} for comment or edit first.")


class Docs(SimServer):
    """Markdown documents in team folders, with sharing, comments, review and templates."""

    hint = "A 409 can mean that the document has the wrong status. Only a draft can be changed."

    @tool
    def list_folders(
        self, team: Team | None = None, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Folder]:
        """List the folders that documents are kept in, with their names and ids."""
        return page((each for each in self[folders] if team in (None, each.team)), cursor, limit)

    @tool
    def get_folder(self, folder_id: FolderId) -> Folder:
        """Get a document folder's name, team and owner, and whether it is confidential."""
        return self[folders].get(folder_id)

    @tool
    def list_documents(
        self, folder_id: FolderId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[DocumentSummary]:
        """List the documents in a folder, newest first."""
        return page(_newest_first(self[documents].of(folder_id)), cursor, limit)

    @tool(per_minute=30)
    def search_documents(
        self,
        query: Annotated[str, Field(max_length=200), "Words that must all be in the document."],
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[DocumentSummary]:
        """Find documents in any folder by words in their title or text."""
        found = search_words(self[documents], query, lambda each: f"{each.title} {each.body}")
        return page(_newest_first(found), cursor, limit)

    @tool
    def get_document(self, document_id: DocumentId) -> Document:
        """Read a document: its Markdown, owner, review status and who it is shared with."""
        return self[documents].get(document_id)

    @tool(writes=True, read_back="docs_list_documents", per_minute=30)
    def create_document(
        self,
        folder_id: FolderId,
        title: Title,
        body: Markdown,
        owner_id: Annotated[str | None, "An employee's id. By default, the folder's owner."] = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Document:
        """Save a new Markdown document, such as a report or notes, as a draft in a folder."""
        folder = self[folders].get(folder_id)
        owner = owner_id or folder.owner_id
        self._check_admitted(folder, owner)
        return self[documents].create(
            lambda document_id: Document(
                document_id=document_id,
                folder_id=folder_id,
                title=title,
                body=body,
                owner_id=owner,
                created_on=self.today,
            ),
            folder_id,  # Not the title: an agent may word that as it likes.
        )

    @tool
    def list_templates(self, cursor: Cursor = None, limit: Limit = 20) -> Page[DocTemplate]:
        """List the document templates, whose text has {{placeholders}} to fill in."""
        return page(self[doc_templates], cursor, limit)

    @tool(writes=True, read_back="docs_list_documents")
    def create_from_template(
        self,
        folder_id: FolderId,
        doc_template_id: Annotated[str, "A document template's id, such as DTP-123456."],
        title: Title,
        values: Annotated[dict[str, str], "The text for each placeholder, by its name."],
    ) -> Document:
        """Start a draft document in a folder by filling in a template's placeholders."""
        form = self[doc_templates].get(doc_template_id).body
        wanted = sorted(_PLACEHOLDER.findall(form))
        if sorted(values) != wanted:
            raise ToolError(422, f"Give values for exactly these: {', '.join(wanted)}.")
        body = _PLACEHOLDER.sub(lambda found: values[found[1]], form)
        _check_length(len(body))
        return self.create_document(folder_id, title, body)

    @tool(writes=True, read_back="docs_get_document")
    def append_text(self, document_id: DocumentId, text: Markdown) -> Document:
        """Add a paragraph or section to the end of a draft document."""
        document = self[documents].get(document_id)
        return self._rewrite(document, f"{document.body}\n\n{text}")

    @tool(writes=True, read_back="docs_get_document")
    def replace_text(
        self,
        document_id: DocumentId,
        old_text: Annotated[str, Field(min_length=1), "Text that occurs exactly once."],
        new_text: Annotated[str, Field(max_length=MAX_BODY_CHARS), "Empty to remove it."],
    ) -> Document:
        """Edit a draft document by replacing one passage with another."""
        document = self[documents].get(document_id)
        if (times := document.body.count(old_text)) != 1:
            raise ToolError(
                422, f"That text occurs {times} times.", advice="Quote text that occurs once."
            )
        return self._rewrite(document, document.body.replace(old_text, new_text))

    @tool(writes=True, read_back="docs_get_document", risky=True)
    def delete_document(self, document_id: DocumentId) -> Document:
        """Delete a draft document and its comments for good."""
        DOCUMENT.after("delete", self[documents].get(document_id).status)
        for comment in self[doc_comments].of(document_id):
            self[doc_comments].delete(comment.doc_comment_id)
        return self[documents].delete(document_id)

    @tool(writes=True, read_back="docs_get_document")
    def share_document(
        self, document_id: DocumentId, employee_id: EmployeeId, access: Access | Literal["none"]
    ) -> Document:
        """Let a colleague view, comment on or edit a document, or take their access away."""
        document = self[documents].get(document_id)
        self._check_admitted(self[folders].get(document.folder_id), employee_id)
        if employee_id == document.owner_id:
            raise ToolError(422, "The owner always has full access.")
        shares = [share for share in document.shares if share.employee_id != employee_id]
        if access != "none":
            shares.append(Share(employee_id=employee_id, access=access))
        shares.sort(key=lambda share: share.employee_id)
        return self[documents].update(document_id, shares=tuple(shares))

    @tool
    def list_comments(
        self, document_id: DocumentId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[DocComment]:
        """List the comments on a document, newest first, and whether each is resolved."""
        own = self[doc_comments].of(document_id)
        return page(sorted(own, key=lambda each: each.posted_on, reverse=True), cursor, limit)

    @tool(writes=True, read_back="docs_list_comments")
    def add_comment(
        self,
        document_id: DocumentId,
        author_id: EmployeeId,
        text: Annotated[str, Field(min_length=1, max_length=2000)],
    ) -> DocComment:
        """Leave feedback on a document, as its owner or someone who may comment on it."""
        self[employees].get(author_id)
        _check_may_comment(self[documents].get(document_id), author_id)
        return self[doc_comments].create(
            lambda key: DocComment(
                doc_comment_id=key,
                document_id=document_id,
                author_id=author_id,
                text=text,
                posted_on=self.today,
            ),
            document_id,
            author_id,
        )

    @tool(writes=True, read_back="docs_list_comments")
    def resolve_comment(
        self,
        document_id: DocumentId,
        doc_comment_id: Annotated[str, "A document comment's id, such as DCM-123456."],
    ) -> DocComment:
        """Mark a comment on a document as dealt with."""
        if self[doc_comments].get(doc_comment_id).document_id != document_id:
            raise ToolError(404, "That comment is on another document.")
        return self[doc_comments].update(doc_comment_id, resolved=True)

    @tool(writes=True, read_back="docs_get_document")
    def submit_document(self, document_id: DocumentId, reviewer_id: EmployeeId) -> Document:
        """Send a draft document for review to a colleague who may comment on it."""
        document = self[documents].get(document_id)
        status = DOCUMENT.after("submit", document.status)
        if self[employees].get(reviewer_id).employee_id == document.owner_id:
            raise ToolError(
                422, "Owners cannot review their own documents.", advice="Name a colleague."
            )
        _check_may_comment(document, reviewer_id)
        return self[documents].update(document_id, status=status, reviewer_id=reviewer_id)

    @tool(writes=True, read_back="docs_get_document")
    def approve_document(self, document_id: DocumentId) -> Document:
        """Record that the reviewer has signed off a document that is in review."""
        status = DOCUMENT.after("approve", self[documents].get(document_id).status)
        return self[documents].update(document_id, status=status)

    @tool(writes=True, read_back="docs_get_document")
    def publish_document(self, document_id: DocumentId) -> Document:
        """Publish an approved document whose comments have all been resolved."""
        status = DOCUMENT.after("publish", self[documents].get(document_id).status)
        if left := [c.doc_comment_id for c in self[doc_comments].of(document_id) if not c.resolved]:
            raise ToolError(409, f"Resolve these comments first: {', '.join(left)}.")
        return self[documents].update(document_id, status=status)

    @tool(writes=True, read_back="docs_get_document")
    def withdraw_document(self, document_id: DocumentId) -> Document:
        """Unpublish a document or take it out of review, so that it is a draft again."""
        status = DOCUMENT.after("withdraw", self[documents].get(document_id).status)
        return self[documents].update(document_id, status=status, reviewer_id=None)

    def _rewrite(self, document: Document, body: str) -> Document:
        DOCUMENT.after("edit", document.status)
        _check_length(len(body))
        return self[documents].update(document.document_id, body=body, version=document.version + 1)

    def _check_admitted(self, folder: Folder, employee_id: str) -> None:
        if self[employees].get(employee_id).team != folder.team and folder.confidential:
            raise ToolError(403, f"{folder.name} is confidential: choose someone in {folder.team}.")
