"""A seed and a level decide the shift's components, changes, pages, notices and quota.

Each page that needs replays has a power of two of suspects once all the evidence is used. So no
method is sure to need fewer replays than halving does, and the quota allows few more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import ceil
from typing import Any

from complexmcp.authoring import JobBuilder, job, time_of_day
from servers_sim.jobs.office import DOCUMENT_TOOLS, MAIL_TOOLS, USER_TOOLS, Office
from servers_sim.jobs.on_call_shift import server, texts
from servers_sim.jobs.on_call_shift.policy import work_shift
from servers_sim.jobs.on_call_shift.server import ComponentChange, ShiftPage
from servers_sim.monitoring.fleet import services

_SKILLS_BY_LEVEL = (
    ("noise", "symptom", "restart"),
    ("irreversible", "maintenance", "time_limit", "colleague"),
    ("two_changes", "short_freeze", "recovered"),
    ("coincidence", "long_freeze", "coming_freeze", "called_off"),
)
"""Each level brings in more skills. Every skill is a method of `_Shift` that adds its cases."""
_WITHOUT_REPLAYS = ("noise", "restart", "maintenance", "colleague", "recovered")
_URGENT = ("time_limit", "coming_freeze")
_TOOLS = [name for name in vars(server.Pager) if name.startswith("pager_")]
_MINUTE = 60


@job(policy=work_shift, tools=[*_TOOLS, *DOCUMENT_TOOLS, *MAIL_TOOLS, *USER_TOOLS])
def on_call_shift(build: JobBuilder) -> str:
    """Give each page of a shift its right response in time, finding causes with few replays."""
    shift = _Shift(build)
    for slot in shift.slots:
        getattr(shift, slot.skill)(slot)
    shift.add_background()
    build.allow(server.shift_pages, server.component_changes, server.sandbox_replays)
    return build.rng.pick(texts.REQUESTS) + texts.MAY_WRITE


@dataclass(frozen=True, slots=True)
class _Slot:
    """A slot plans a case: its skill, the round in which it fires, and the replays it needs."""

    skill: str
    round: int
    replays: int


@dataclass(slots=True)
class _Failure:
    """A failure is what lies behind one page about failed requests."""

    components: list[str]
    """The paged component, and then those of its own that it depends on."""
    caller: str
    """A component that depends on the paged one."""
    fired_s: int
    onset_s: int
    error: str
    regions: str
    at_fault: list[ComponentChange] = field(default_factory=list)
    cleared: list[ComponentChange] = field(default_factory=list)


class _Shift:
    """A shift holds one seed's rules, and adds its pages with the response that they give."""

    def __init__(self, build: JobBuilder) -> None:
        self.build, self.rng, self.office = build, build.rng, Office(build, "engineering")
        rng = build.rng
        self.rounds = 1 + (build.level > 1) + (build.level > 5)
        self.slots = self._plan()
        self.urgent_s = max(self._allow_s(each, _URGENT) for each in range(self.rounds))
        self.round_s = max(self._allow_s(each) for each in range(self.rounds)) + 20 * _MINUTE
        self.end_s = self.rounds * self.round_s
        build.time_s = ceil(self.end_s / 0.89 / 300) * 300
        self.delay_s, self.spread_s = rng.between(70, 130) * _MINUTE, rng.between(5, 8) * _MINUTE
        codes = [f"E{each}" for each in rng.sample(range(410, 990), 6)]
        self.pair_error, self.single_errors, self.restart_errors = codes[0], codes[1:4], codes[4:]
        kinds = rng.sample(list(combinations(texts.KINDS, 2)), 4)
        self.kinds = dict(zip(codes, kinds, strict=False))
        self.lines = {each: rng.between(300, 900) for each in texts.CAPACITY_ALERTS}
        self._services = list(build.world[services])
        self._names: list[str] = []
        self._shared: list[str] = []
        self._shared = [self._component() for _ in range(3)]
        self._notices: dict[str, list[tuple[list[str], int, int]]] = {
            "maintenance": [],
            "freezes": [],
        }
        self._called_off: list[str] = []
        self._changes: dict[str, tuple[ComponentChange, int]] = {}
        """Each change, by id, with the moment at which it is made."""
        self._limits_s: dict[str, int] = {}

    def _plan(self) -> list[_Slot]:
        rng, level = self.rng, self.build.level
        skills = [each for group in _SKILLS_BY_LEVEL[:level] for each in group]
        skills = skills * (1 + (level - 1) // 8) + ["routine"] * (1 + level // 6)
        slots = []
        for skill in skills:
            first, last = int(skill == "colleague"), self.rounds - 1 - (skill == "long_freeze")
            replays = 2 + (level > 3 or rng.chance(level / 6)) + (level > 5 and rng.chance(0.3))
            slots.append(
                _Slot(skill, rng.between(first, last), 0 if skill in _WITHOUT_REPLAYS else replays)
            )
        return slots

    def _allow_s(self, round_: int, skills: Sequence[str] = ()) -> int:
        """Return the time for a round's cases, or for those of some skills, in whole minutes."""
        level, call_s = self.build.level, self.build.call_s
        slots = [
            it for it in self.slots if it.round == round_ and (not skills or it.skill in skills)
        ]
        replays = sum(each.replays for each in slots)
        calls = 16 + level // 2 + 3 * len(slots) + replays
        spare = 1.2 + 2 / level
        return ceil(spare * (calls * call_s + replays * server.REPLAY_S) / _MINUTE + 2) * _MINUTE

    # The cases, by skill.

    def routine(self, slot: _Slot) -> None:
        """Add a bad change. Maintenance may have begun since, which does not explain it."""
        failure = self._bad_change(slot)
        if self.rng.chance(0.5):
            self._maintain(failure, failure.onset_s + self._minutes(3, 12))
        self._roll_back(failure, slot)

    def noise(self, slot: _Slot) -> None:
        for skill, action, sign in (("noise", "dismiss", -1), ("routine", "restart", 1)):
            alert = self.rng.pick(texts.CAPACITY_ALERTS)
            reading = self.lines[alert] + sign * self.rng.between(35, 110)
            page = self._page(self._component(), slot.round * self.round_s, alert, reading)
            self._expect(page, texts.NO_ERRORS, skill, action)

    def restart(self, slot: _Slot) -> None:
        self._report(self._innocent(slot, self.rng.pick(self.restart_errors)), "restart", "restart")

    def symptom(self, slot: _Slot) -> None:
        failure = self._bad_change(slot)
        root = self._roll_back(failure, replace(slot, skill="routine"))
        names = [failure.caller]
        if self.rng.chance(0.5):
            names.append(self._component(self._component(failure.components[0])))
        for name in names:
            onset_s = failure.onset_s + self._minutes(1, self.spread_s // _MINUTE - 1)
            symptom = replace(failure, components=[name], onset_s=onset_s, cleared=[])
            self._report(symptom, "symptom", "link", root.page_id)

    def coincidence(self, slot: _Slot) -> None:
        """Add a bad change, and a page upstream whose errors began too late or too early."""
        upstream = self._component()
        failure = self._bad_change(slot, also_needs=[upstream])
        lag_s = self.rng.pick((-self._minutes(2, 6), self.spread_s + self._minutes(3, 9)))
        error = self.rng.pick(self.restart_errors)
        other = _Failure(
            [upstream], "", failure.fired_s, failure.onset_s - lag_s, error, failure.regions
        )
        self._report(other, "restart", "restart")
        self._roll_back(failure, slot)

    def two_changes(self, slot: _Slot) -> None:
        failure = self._failure(slot, self.pair_error)
        suspects = self._add_changes(failure, 2**slot.replays + 1)
        later = self.rng.between(1, len(suspects) - 1)
        failure.at_fault = [self.rng.pick(suspects[:later]), suspects[later]]
        self._roll_back(failure, slot)

    def irreversible(self, slot: _Slot) -> None:
        self._escalate(self._bad_change(slot), slot, reversible=False)

    def time_limit(self, slot: _Slot) -> None:
        self._roll_back(self._bad_change(slot), slot, severity=1)

    def maintenance(self, slot: _Slot) -> None:
        failure = self._innocent(slot, self.rng.pick(self.single_errors))
        self._maintain(failure, failure.onset_s - self._minutes(2, 20))
        self._report(failure, "maintenance", "dismiss")

    def called_off(self, slot: _Slot) -> None:
        failure = self._bad_change(slot)
        self._called_off.append(self._maintain(failure, failure.onset_s - self._minutes(2, 20)))
        self._roll_back(failure, slot)

    def short_freeze(self, slot: _Slot) -> None:
        failure = self._bad_change(slot)
        end_s = self._freeze_until_late(failure)
        self._roll_back(failure, slot, severity=3, earliest_s=end_s)

    def long_freeze(self, slot: _Slot) -> None:
        failure = self._bad_change(slot)
        self._freeze_until_late(failure)
        self._escalate(failure, slot, severity=2)

    def coming_freeze(self, slot: _Slot) -> None:
        failure = self._bad_change(slot)
        start_s = failure.fired_s + self.urgent_s + self._minutes(0, 3)
        end_s = self.end_s + self._minutes(30, 120)
        self._notices["freezes"].append((failure.components, start_s, end_s))
        self._roll_back(failure, slot, severity=3, latest_s=start_s)

    def recovered(self, slot: _Slot) -> None:
        """Add a bad change that a colleague has rolled back."""
        failure = self._failure(slot, self.rng.pick(self.single_errors))
        failure.at_fault = [self.rng.pick(self._add_changes(failure, 5))]
        self._amend(failure.at_fault[0], live=False, reversible=True)
        self._report(failure, "recovered", "dismiss", stopped=True)

    def colleague(self, slot: _Slot) -> None:
        failure = self._failure(slot, self.rng.pick(self.restart_errors))
        name, person = failure.components[0], self.rng.pick(self.office.team[1:])
        text = self.office.word(texts.TAKEN, name=person.name, component=name)
        self.build.user_says(
            self.build.means(text, name), at_s=failure.fired_s - self._minutes(1, 9)
        )
        self._report(failure, "colleague", None)

    def add_background(self) -> None:
        """Add the runbook, the changes, the quota, past shifts' pages and the mail."""
        build, office, rng = self.build, self.office, self.rng
        for change, at_s in self._changes.values():
            build.add(server.component_changes, change, at_s=max(0, at_s))
        quota = sum(each.replays for each in self.slots) + 1 + 6 // build.level
        key = build.new_id(server.replay_quotas)
        build.add(server.replay_quotas, server.ReplayQuota(quota_id=key, replays=quota))
        self._publish_runbook(quota)
        self._announce()
        for _ in range(2 * build.level):
            body = office.word(texts.CHATTER, component=rng.pick(self._names))
            sender = rng.pick(office.team[1:]).email
            office.mail(sender, rng.pick(texts.SUBJECTS), body, office.days_ago(1, 6))
        for alert, line in self.lines.items():
            for low, high in ((-200, -120), (-30, -5), (5, 30), (120, 200)):
                action: server.PagerAction = "dismiss" if low < 0 else "restart"
                self._past(action, alert=alert, reading=line + rng.between(low, high))
        for error in self.restart_errors * 2:
            self._past("restart", error)
        for error in self.single_errors:
            for kind in (*self.kinds[error], rng.pick(self.kinds[error])):
                self._past("roll_back", error, (kind,))
        first, second = self.kinds[self.pair_error]
        for pair in ((first, second), (second, first), (first, first), (second, second)):
            self._past("roll_back", self.pair_error, pair)

    # What the cases are made of.

    def _publish_runbook(self, quota: int) -> None:
        manager = self.office.team[0]
        rounds_s = [each * self.round_s for each in range(self.rounds)]
        text = texts.RUNBOOK.format(
            rounds=" and ".join(map(time_of_day, rounds_s)),
            end=time_of_day(self.end_s),
            urgent=self.urgent_s // _MINUTE,
            round=self.round_s // _MINUTE,
            quota=quota,
            manager=manager.name,
            manager_mail=manager.email,
            capacity=", ".join(texts.CAPACITY_ALERTS),
            spread=self.spread_s // _MINUTE,
            delay=self.delay_s // _MINUTE,
        )
        meaning = {
            "rounds_s": rounds_s,
            "limits_s": [self.urgent_s, self.round_s, self.end_s],
            "manager": manager.email,
            "spread_s": self.spread_s,
            "delay_s": self.delay_s,
        }
        dated = self.office.days_ago(1, 3)
        self.office.publish("On-call runbook", self.build.means(text, meaning), dated)

    def _announce(self) -> None:
        def send(text: str, meaning: Any, days: int) -> None:
            subject, dated = self.rng.pick(texts.SUBJECTS), self.office.days_ago(days, days + 1)
            self.office.mail(
                self.office.team[0].email, subject, self.build.means(text, meaning), dated
            )

        for kind, pattern in (("maintenance", texts.MAINTENANCE), ("freezes", texts.FREEZES)):
            if windows := self._notices[kind]:
                lines = sorted(
                    texts.WINDOW.format(
                        components=", ".join(sorted(names)),
                        start=time_of_day(start_s),
                        end=time_of_day(end_s),
                    )
                    for names, start_s, end_s in windows
                )
                meaning = {name: list(times) for names, *times in windows for name in names}
                send(
                    pattern.format(today=self.build.today, lines="\n".join(lines)),
                    {kind: meaning},
                    4,
                )
        if self._called_off:
            text = self.office.word(texts.CALLED_OFF, components=" and ".join(self._called_off))
            send(text, {"called_off": self._called_off}, 1)

    def _past(
        self,
        response: server.PagerAction,
        error: str | None = None,
        kinds: tuple[str, ...] = (),
        *,
        alert: str = texts.FAILURE_ALERT,
        reading: int = 0,
    ) -> None:
        record = server.PastPage(
            past_page_id=self.build.new_id(server.past_pages),
            dated=self.office.days_ago(2, 60),
            error=error,
            response=response,
            kinds_at_fault=kinds,
            alert=alert,
            reading=reading or self.rng.between(40, 900),
        )
        self.build.add(server.past_pages, record)

    def _component(self, *needs: str) -> str:
        """Add a component. It may also need one of the shared ones, which nobody changes."""
        rng, name = self.rng, ""
        while not name or name in self._names:
            service = rng.pick(self._services)
            number = f"-{rng.between(2, len(self._names))}" if len(self._names) > 130 else ""
            name = f"{service.name}-{rng.pick(texts.PARTS)}{number}"
        self._names.append(name)
        shared = [rng.pick(self._shared)] if self._shared and rng.chance(0.4) else []
        record = server.ServiceComponent(
            component_id=self.build.new_id(server.service_components),
            name=name,
            service_id=service.service_id,
            depends_on=tuple(sorted([*needs, *shared])),
        )
        self.build.add(server.service_components, record)
        return name

    def _failure(self, slot: _Slot, error: str, also_needs: Sequence[str] = ()) -> _Failure:
        chain = [self._component(*also_needs)]
        for _ in range(self.rng.between(1, 2)):
            chain.insert(0, self._component(chain[0]))
        fired_s = slot.round * self.round_s
        onset_s = fired_s - self._minutes(16, 40)
        regions = self.rng.pick(texts.REGIONS)
        return _Failure(chain, self._component(chain[0]), fired_s, onset_s, error, regions)

    def _innocent(self, slot: _Slot, error: str) -> _Failure:
        """Return a failure with recent changes, none of which is at fault."""
        failure = self._failure(slot, error)
        self._add_changes(failure, 4)
        return failure

    def _bad_change(self, slot: _Slot, also_needs: Sequence[str] = ()) -> _Failure:
        """Return a failure with one change at fault. A colleague may have cleared some others."""
        rng = self.rng
        failure = self._failure(slot, rng.pick(self.single_errors), also_needs)
        cleared = rng.between(3, 5) if self.build.level > 2 and rng.chance(0.3) else 0
        suspects = self._add_changes(failure, 2**slot.replays + cleared)
        at_fault, *failure.cleared = rng.sample(suspects, 1 + cleared)
        failure.at_fault = [at_fault]
        return failure

    def _add_changes(self, failure: _Failure, count: int) -> list[ComponentChange]:
        """Add changes until so many fit the evidence, and return those, oldest first."""
        rng, suspects = self.rng, dict[int, ComponentChange]()
        kinds = self.kinds.get(failure.error, texts.KINDS)
        since_s = failure.onset_s - self.delay_s
        while len(suspects) < count:
            at_s = self._minutes(since_s // _MINUTE - 20, failure.fired_s // _MINUTE - 2)
            if at_s in suspects or min(abs(at_s - since_s), abs(at_s - failure.onset_s)) <= _MINUTE:
                continue
            change = ComponentChange(
                change_id=self.build.new_id(server.component_changes),
                component=failure.caller if rng.chance(0.15) else rng.pick(failure.components),
                kind=rng.pick(kinds if rng.chance(0.4) else texts.KINDS),
                made_at=self._word_time(at_s),
                regions=failure.regions if rng.chance(0.65) else rng.pick(texts.REGIONS),
                reversible=rng.chance(0.87),
                live=rng.chance(0.92),
            )
            change = replace(change, live=change.live or not change.reversible)
            self._changes[change.change_id] = change, at_s
            is_alike = change.kind in kinds and change.regions == failure.regions
            is_near = change.component != failure.caller and since_s < at_s < failure.onset_s
            if is_alike and is_near and change.live:
                suspects[at_s] = change
        return [suspects[each] for each in sorted(suspects)]

    def _amend(self, change: ComponentChange, **fields: Any) -> None:
        self._changes[change.change_id] = (
            replace(change, **fields),
            self._changes[change.change_id][1],
        )

    def _maintain(self, failure: _Failure, start_s: int) -> str:
        name = self.rng.pick(failure.components)
        self._notices["maintenance"].append(
            ([name], start_s, failure.fired_s + self._minutes(10, 50))
        )
        return name

    def _freeze_until_late(self, failure: _Failure) -> int:
        """Freeze a failure's components, from after their changes until late in the shift."""
        end_s = self.end_s - self._minutes(6, 12) - ceil(2 * self.build.call_s / _MINUTE) * _MINUTE
        self._notices["freezes"].append((failure.components, failure.fired_s, end_s))
        return end_s

    def _roll_back(self, failure: _Failure, slot: _Slot, **options: Any) -> ShiftPage:
        self._amend(change := failure.at_fault[-1], reversible=True)
        return self._report(failure, slot.skill, "roll_back", change.change_id, **options)

    def _escalate(
        self, failure: _Failure, slot: _Slot, reversible: bool = True, **options: Any
    ) -> None:
        self._amend(change := failure.at_fault[-1], reversible=reversible)
        self._report(failure, slot.skill, "escalate", change.change_id, **options)

    def _report(
        self,
        failure: _Failure,
        skill: str,
        action: str | None,
        target: str = "",
        *,
        severity: int = 0,
        stopped: bool = False,
        **times: float,
    ) -> ShiftPage:
        """Add the page for a failure, with its log and its case."""
        build, word, name = self.build, self.office.word, failure.components[0]
        reading = self.rng.between(40, 900)
        page = self._page(name, failure.fired_s, texts.FAILURE_ALERT, reading, severity)
        facts = {"error": failure.error, "regions": failure.regions}
        log = word(texts.ERRORS, component=name, onset=time_of_day(failure.onset_s), **facts)
        last_s = failure.fired_s - self._minutes(4, 9)
        log += word(texts.STOPPED, at=time_of_day(last_s)) if stopped else word(texts.ONGOING)
        build.means(log, facts | {"onset_s": failure.onset_s, "stopped": stopped})
        if failure.cleared:
            replay = server.SandboxReplay(
                replay_id=build.new_id(server.sandbox_replays),
                page_id=page.page_id,
                run_by=self.rng.pick(self.office.team).name,
                without=tuple(sorted(each.change_id for each in failure.cleared)),
                result="fails",
            )
            build.add(server.sandbox_replays, replay)
        at_fault = tuple(each.change_id for each in failure.at_fault)
        self._expect(page, log, skill, action, target, at_fault, **times)
        return page

    def _page(
        self, component: str, fired_s: int, alert: str, reading: int, severity: int = 0
    ) -> ShiftPage:
        page = ShiftPage(
            page_id=self.build.new_id(server.shift_pages),
            component=component,
            alert=alert,
            reading=reading,
            severity=severity or self.rng.between(2, 3),
            fired_at=self._word_time(fired_s),
        )
        limit_s = (self.urgent_s, self.round_s, self.end_s)[page.severity - 1]
        self._limits_s[page.page_id] = min(fired_s + limit_s, self.end_s)
        return self.build.add(server.shift_pages, page, at_s=fired_s, actor="monitoring")

    def _expect(
        self,
        page: ShiftPage,
        log: str,
        skill: str,
        action: str | None,
        target: str = "",
        at_fault: tuple[str, ...] = (),
        *,
        earliest_s: float = 0,
        latest_s: float = 0,
    ) -> None:
        build, key, responses = self.build, page.page_id, server.page_responses
        cause = server.PageCause(
            cause_id=build.new_id(server.page_causes),
            page_id=key,
            log=log,
            change_ids=at_fault,
            earliest_s=earliest_s,
            latest_s=latest_s or self._limits_s[key],
        )
        build.add(server.page_causes, cause)
        right = build.expect(responses, page_id=key, action=action, target=target, in_time=True)
        build.case(page, skill, right if action else build.expect(responses, 0, page_id=key))

    def _minutes(self, fewest: int, most: int) -> int:
        """Draw whole minutes, in seconds."""
        return self.rng.between(fewest, most) * _MINUTE

    def _word_time(self, at_s: int) -> str:
        return self.build.means(time_of_day(at_s), at_s)
