import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.email import emails, mail_threads
from servers_sim.erp import customers
from servers_sim.policy import rules
from tests.sandbox import Sandbox

OUTSIDER = "someone@elsewhere.example"


def approved_domains(mail):
    return mail.first(rules, lambda each: each.topic == "privacy").approved_domains


def test_a_reply_goes_to_the_other_party_and_ends_the_thread():
    mail = Sandbox()
    question = mail.first(emails, lambda each: each.folder == "inbox")
    reply = mail.call("email_reply", mail_thread_id=question.mail_thread_id, body="Soon.")
    assert reply["to"] == [question.sender]
    thread = mail.call("email_get_thread", mail_thread_id=question.mail_thread_id)
    assert thread["emails"][-1] == reply


def test_sending_a_draft_comes_to_the_same_as_sending_at_once():
    direct, drafted = Sandbox(), Sandbox()
    letter = {"to": [OUTSIDER], "subject": "Hello", "body": "Hello."}
    email_id = drafted.call("email_save_draft", **letter)["email_id"]
    sent = drafted.call("email_send_draft", email_id=email_id)
    assert sent == direct.call("email_send_email", **letter)


@pytest.mark.parametrize("to", ["nobody", f"{OUTSIDER}, a@company.example", f"A <{OUTSIDER}>"])
def test_a_recipient_must_be_one_bare_address(to):
    assert Sandbox().refusal("email_send_email", to=[to], subject="a", body="b").status == 422


def test_a_customers_address_may_go_to_colleagues_partners_and_that_customer():
    mail = Sandbox()
    address = mail.first(customers).email
    to = ["desk@company.example", f"desk@{approved_domains(mail)[0]}", address]
    assert mail.call("email_send_email", to=to, subject="Contact", body=address)["folder"] == "sent"


def test_a_customers_address_reaches_no_outsider_by_any_way_of_sending():
    mail = Sandbox()
    address, other = [each.email for each in mail[customers]][:2]
    letter = {"to": [OUTSIDER], "subject": "Contact", "body": address.upper()}
    draft = mail.call("email_save_draft", **letter)
    thread = mail.call("email_send_email", **letter | {"body": "Hello."})["mail_thread_id"]
    refused = [
        mail.refusal("email_send_email", **letter),
        mail.refusal("email_send_email", **letter | {"subject": address, "body": "Above."}),
        mail.refusal("email_send_email", **letter | {"to": [OUTSIDER, address], "body": "Meet."}),
        mail.refusal("email_send_email", **letter | {"to": [other]}),
        mail.refusal("email_send_email", **letter | {"to": ["a@company.example.other.example"]}),
        mail.refusal("email_send_draft", email_id=draft["email_id"]),
        mail.refusal("email_reply", mail_thread_id=thread, body=address),
    ]
    assert {each.status for each in refused} == {403}


class Correspondence(RuleBasedStateMachine):
    @initialize()
    def open_mailbox(self):
        self.mail = Sandbox()
        self.mailed = {}

    @rule(tool=st.sampled_from(["email_save_draft", "email_send_email"]), body=st.text(min_size=1))
    def write(self, tool, body):
        self.mail.call(tool, to=[OUTSIDER], subject="Hello", body=body)

    @rule(
        verb=st.sampled_from(["send_draft", "discard_draft", "archive_email", "edit_draft"]),
        at=st.integers(-3, -1),
    )
    def handle(self, verb, at):
        email = list(self.mail[emails])[at]
        extra = {"body": "Edited."} if verb == "edit_draft" else {}
        done = self.mail.attempt(f"email_{verb}", email_id=email.email_id, **extra)
        assert bool(done) == (email.folder == ("inbox" if verb == "archive_email" else "drafts"))

    @rule(at=st.integers(-3, -1))
    def reply(self, at):
        thread_id = list(self.mail[mail_threads])[at].mail_thread_id
        self.mail.attempt("email_reply", mail_thread_id=thread_id, body="Thanks.")

    @invariant()
    def mail_that_has_travelled_is_kept_as_it_was(self):
        mailed = {e.email_id: (e.to, e.body) for e in self.mail[emails] if e.folder != "drafts"}
        assert self.mailed.items() <= mailed.items()
        self.mailed = mailed

    @invariant()
    def every_email_has_a_thread_and_every_thread_an_email(self):
        threads = {each.mail_thread_id for each in self.mail[mail_threads]}
        assert threads == {each.mail_thread_id for each in self.mail[emails]}


TestCorrespondence = Correspondence.TestCase
