"""An agent's new record can be the right one under another id. This gives it the golden id.

That happens when the id follows from free text, or when the agent mends a first, wrong try.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from complexmcp.scoring.agreement import any_wording, record_agrees
from complexmcp.tasks.task import Task
from complexmcp.trace import Call, Change
from complexmcp.values import Json


class NewIds:
    def __init__(self, task: Task, calls: Sequence[Call]) -> None:
        self._golden: dict[str, str] = {}
        writes = sorted((call for call in calls if call.changes), key=lambda call: call.applied)
        made = [change for call in writes for change in call.changes]
        unclaimed = [change for change in made if change.before is None]
        wanted_changes = [change for step in task.steps for change in step.changes]
        if not unclaimed or made == wanted_changes:
            return
        final = {change.key: change.after for change in made}
        golden_final = {change.key: change.after for change in wanted_changes}
        for step in task.steps:
            for wanted in (change for change in step.changes if change.before is None):
                ranked = [
                    (self._fit(task, step.left_open, wanted, golden_final, each, final), each)
                    for each in unclaimed
                    if each.table == wanted.table
                ]
                fit, best = max(ranked, key=lambda pair: pair[0], default=((), wanted))
                if any(fit[:-1]):
                    unclaimed.remove(best)
                    if best.key != wanted.key:
                        self._golden[best.key] = wanted.key
        # A golden id that now means the agent's record can no longer mean anything else.
        self._golden = {key: f"{key}0" for key in self._golden.values()} | self._golden

    def _fit(
        self,
        task: Task,
        left_open: tuple[str, ...],
        wanted: Change,
        golden_final: dict[str, Json],
        made: Change,
        final: dict[str, Json],
    ) -> tuple[bool, ...]:
        """How well a new record stands for a golden one, the weightiest sign first."""
        first, last = self.translate(made.after), self.translate(final[made.key])
        began_right = record_agrees(wanted.after, first, task.free_texts, left_open)
        began_nearly = record_agrees(wanted.after, first, any_wording(task.free_texts), left_open)
        return (
            record_agrees(golden_final[wanted.key], last, task.free_texts, left_open),
            began_right and last is not None,
            began_nearly and last is not None,
            began_nearly,
            made.key == wanted.key,
        )

    def translate(self, value: Json) -> Json:
        if not self._golden:
            return value
        return json.loads(self._in_text(json.dumps(value)))

    def translate_calls(self, calls: Sequence[Call]) -> Sequence[Call]:
        if not self._golden:
            return calls
        return [
            replace(
                call,
                arguments_json=self._in_text(call.arguments_json),
                request=self.translate(call.request),
                reply_json=call.reply_json and self._in_text(call.reply_json),
                changes=tuple(
                    Change(each.table, *self.translate([each.key, each.before, each.after]))
                    for each in call.changes
                ),
            )
            for call in calls
        ]

    def _in_text(self, text: str) -> str:
        pattern = "|".join(map(re.escape, self._golden))
        return re.sub(pattern, lambda found: self._golden[found[0]], text)
