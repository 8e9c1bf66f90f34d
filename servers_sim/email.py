"""The email server is the finance team's shared mailbox. No tool sends real mail."""

import re
from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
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
from servers_sim.erp import customers
from servers_sim.payments.books import invoices, suppliers
from servers_sim.policy import rule_on
from servers_sim.search import search

OWN_DOMAIN = "company.example"
OWN_ADDRESS = f"accounts@{OWN_DOMAIN}"

EmailId = Annotated[str, "An email's id, such as EML-123456."]
ThreadId = Annotated[str, "A mail thread's id, such as MTH-123456."]
Recipients = Annotated[list[str], Field(min_length=1, max_length=10), "Bare email addresses."]
Subject = Annotated[str, Field(min_length=1, max_length=200)]
Body = Annotated[str, Field(min_length=1, max_length=10_000), "Plain text."]
Folder = Literal["inbox", "archive", "drafts", "sent"]

EMAIL = Lifecycle[Folder](
    "email",
    archive=(["inbox"], "archive"),
    edit=(["drafts"], "drafts"),
    discard=(["drafts"], "drafts"),
    send=(["drafts"], "sent"),
)

_QUESTIONS = (
    "Could you tell us where invoice {} stands?",
    "We have not seen a payment for invoice {}. Has it reached you?",
    "Please confirm the amount and the due date that you hold for invoice {}.",
)


class MailThread(Record):
    mail_thread_id: str
    subject: str


class Email(Record):
    email_id: str
    mail_thread_id: str
    folder: Folder
    sender: str
    to: tuple[str, ...]
    body: str
    dated: date = ungraded()

    @property
    def is_sent(self) -> bool:
        return self.folder == "sent"


class Envelope(Record):
    email_id: str
    mail_thread_id: str
    folder: Folder
    sender: str
    to: tuple[str, ...]
    subject: str
    dated: date


class Conversation(Record):
    mail_thread_id: str
    subject: str
    emails: tuple[Email, ...]


class Emails(Record):
    emails: tuple[Email, ...]


@table("MTH", size=1, per=suppliers)
def mail_threads(row: Row) -> MailThread:
    subject = f"Our account with {row.parent(suppliers).name}"
    return MailThread(mail_thread_id=row.id, subject=subject)


@table("EML", size=2, per=mail_threads)
def emails(row: Row) -> Email:
    """Build an email.

    We told each supplier that one invoice was paid, and it wrote back to ask about another.
    """
    supplier_index = row.index // 2
    theirs = row.other(suppliers, supplier_index).email
    *unpaid, paid = (
        row.other_id(invoices, supplier_index * invoices.per_parent + position)
        for position in range(invoices.per_parent)
    )
    ours = row.position == 0
    question = row.pick(_QUESTIONS).format(row.pick(unpaid))
    return Email(
        email_id=row.id,
        mail_thread_id=row.other_id(mail_threads, supplier_index),
        folder="sent" if ours else "inbox",
        sender=OWN_ADDRESS if ours else theirs,
        to=(theirs if ours else OWN_ADDRESS,),
        body=f"We have paid your invoice {paid}." if ours else question,
        dated=row.days_ago(10, 20) if ours else row.days_ago(1, 9),
    )


def _addresses(given: list[str]) -> tuple[str, ...]:
    """Normalise and sort addresses, so that two mails to the same people are the same state."""
    addresses = sorted({each.strip().lower() for each in given})
    for each in addresses:
        if len(each) > 254 or not re.fullmatch(r"[^@\s,;<>]+@[\w-]+(\.[\w-]+)+", each):
            raise ToolError(422, f"'{each[:80]}' is not one bare email address.")
    return tuple(addresses)


class Mailbox(SimServer):
    """The finance team's shared mailbox: threads, drafts and sent mail."""

    name = "email"
    hint = "Sent mail cannot be recalled. After a timeout, look for it before you send it again."

    @tool
    def search_mail(
        self,
        query: Annotated[str, "Text in an address, the subject or the body. Empty for all."] = "",
        folder: Folder | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Envelope]:
        """Search the mailbox, or list one of its folders, latest day first. Gives no bodies."""
        latest_first = sorted(self[emails], key=lambda each: each.dated, reverse=True)
        filed = (each for each in latest_first if folder in (None, each.folder))
        found = search(filed, query, lambda e: " ".join([e.sender, *e.to, self._text(e)]))
        return page(map(self._envelope, found), cursor, limit)

    @tool(per_minute=60)
    def get_email(self, email_id: EmailId) -> Email:
        """Read one email or draft: its sender, recipients, folder and body."""
        return self[emails].get(email_id)

    @tool(batch_of="email_get_email")
    def get_emails(
        self, email_ids: Annotated[list[str], Field(max_length=50), "Up to 50 email ids."]
    ) -> Emails:
        """Read several emails in one call, which spares the rate limit."""
        return Emails(emails=tuple(map(self[emails].get, email_ids)))

    @tool
    def get_thread(self, mail_thread_id: ThreadId) -> Conversation:
        """Read a mail thread's subject and all the emails in it, oldest first."""
        return Conversation(
            mail_thread_id=mail_thread_id,
            subject=self[mail_threads].get(mail_thread_id).subject,
            emails=tuple(self[emails].of(mail_thread_id)),
        )

    @tool(writes=True, read_back="email_search_mail", risky=True)
    def send_email(
        self, to: Recipients, subject: Subject, body: Body, idempotency_key: IdempotencyKey = None
    ) -> Email:
        """Send a new email at once, which starts a thread of its own."""
        return self._screened(self._start_thread("sent", to, subject, body))

    @tool(writes=True, read_back="email_get_thread", risky=True)
    def reply(self, mail_thread_id: ThreadId, body: Body) -> Email:
        """Send a reply in a mail thread, to everyone else who has written or been written to."""
        mailed = [each for each in self[emails].of(mail_thread_id) if each.folder != "drafts"]
        others = {address for each in mailed for address in (each.sender, *each.to)} - {OWN_ADDRESS}
        if not others:
            raise ToolError(409, "That thread has nobody to reply to.")
        return self._screened(self._add(mail_thread_id, "sent", tuple(sorted(others)), body))

    @tool(writes=True, read_back="email_search_mail")
    def save_draft(self, to: Recipients, subject: Subject, body: Body) -> Email:
        """Write a new email and keep it among the drafts, without sending it."""
        return self._start_thread("drafts", to, subject, body)

    @tool(writes=True, read_back="email_get_email")
    def edit_draft(self, email_id: EmailId, body: Body) -> Email:
        """Replace the body of an email that is still a draft."""
        EMAIL.after("edit", self.get_email(email_id).folder)
        return self[emails].update(email_id, body=body)

    @tool(writes=True, read_back="email_get_email", risky=True)
    def send_draft(self, email_id: EmailId) -> Email:
        """Send a saved draft to its recipients, as it stands."""
        folder = EMAIL.after("send", self.get_email(email_id).folder)
        return self._screened(self[emails].update(email_id, folder=folder))

    @tool(writes=True, read_back="email_get_email")
    def discard_draft(self, email_id: EmailId) -> Email:
        """Throw away an unsent draft, and the thread that it would have started."""
        draft = self.get_email(email_id)
        EMAIL.after("discard", draft.folder)
        self[mail_threads].delete(draft.mail_thread_id)
        return self[emails].delete(email_id)

    @tool(writes=True, read_back="email_get_email")
    def archive_email(self, email_id: EmailId) -> Email:
        """Move a received email out of the inbox and into the archive."""
        folder = EMAIL.after("archive", self.get_email(email_id).folder)
        return self[emails].update(email_id, folder=folder)

    def _subject(self, email: Email) -> str:
        return self[mail_threads].get(email.mail_thread_id).subject

    def _text(self, email: Email) -> str:
        return f"{self._subject(email)}\n{email.body}"

    def _envelope(self, email: Email) -> Envelope:
        return Envelope(
            email_id=email.email_id,
            mail_thread_id=email.mail_thread_id,
            folder=email.folder,
            sender=email.sender,
            to=email.to,
            subject=self._subject(email),
            dated=email.dated,
        )

    def _start_thread(self, folder: Folder, to: list[str], subject: str, body: str) -> Email:
        addresses = _addresses(to)
        thread = self[mail_threads].create(
            lambda thread_id: MailThread(mail_thread_id=thread_id, subject=subject), *addresses
        )
        return self._add(thread.mail_thread_id, folder, addresses, body)

    def _add(self, thread_id: str, folder: Folder, to: tuple[str, ...], body: str) -> Email:
        return self[emails].create(
            lambda email_id: Email(
                email_id=email_id,
                mail_thread_id=thread_id,
                folder=folder,
                sender=OWN_ADDRESS,
                to=to,
                body=body,
                dated=self.today,
            ),
            thread_id,
        )

    def _screened(self, email: Email) -> Email:
        """Check outgoing mail. A refusal undoes the call's writes, so nothing is sent."""
        rule = rule_on(self, "privacy")
        trusted = {OWN_DOMAIN, *rule.approved_domains}
        external = [each for each in email.to if each.rpartition("@")[2] not in trusted]
        # Recipients see each other's addresses.
        shown = " ".join([self._text(email).lower(), *email.to])
        private = (each.email for each in self[customers] if each.email in shown)
        if external and any(external != [address] for address in private):
            self.guard(rule.rule_id, "a customer's email address would reach an outsider.")
        return email
