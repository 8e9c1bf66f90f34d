"""These tools cover services, alerts, on-call duty, incidents, silences and diagnostics."""

import math
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.monitoring.diagnostics import ADVICE, Diagnosis, HealthCheck, ServerName
from servers_sim.monitoring.fleet import Service, ServiceId, services
from servers_sim.monitoring.response import (
    INCIDENT,
    ON_CALL_TEAMS,
    AlertPolicy,
    Incident,
    IncidentId,
    Rota,
    Severity,
    Silence,
    SilenceId,
    alert_policies,
    incidents,
    rotas,
    silences,
)
from servers_sim.monitoring.telemetry import (
    ALERT,
    Alert,
    AlertId,
    AlertStatus,
    Level,
    LogEntry,
    Metric,
    Reading,
    alerts,
    log_entries,
    series,
)
from servers_sim.search import search
from servers_sim.staff import EmployeeId, employees

ShortText = Annotated[str, Field(min_length=1, max_length=500)]


class Readings(Record):
    service_id: str
    metric: Metric
    readings: tuple[Reading, ...]


class Monitoring(SimServer):
    """The company's own services: metrics, logs, alerts, incidents and who is on call."""

    hint = "A 409 can mean that the record is not in a state for that: read it again."

    @tool
    def list_services(
        self,
        query: Annotated[str, "All or part of the service's name. Empty for every service."] = "",
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Service]:
        """List the software services that the company runs, or look one up by name."""
        return page(search(self[services], query, lambda each: each.name), cursor, limit)

    @tool
    def get_service(self, service_id: ServiceId) -> Service:
        """Get a service's name, the engineer who owns it, and the services it depends on."""
        return self[services].get(service_id)

    @tool(per_minute=60)
    def get_metric(
        self, service_id: ServiceId, metric: Metric, hours: Annotated[int, Field(ge=1, le=24)] = 6
    ) -> Readings:
        """Get hourly readings of a service's failure rate, latency or CPU load, newest first."""
        found = next(each for each in self[series].of(service_id) if each.metric == metric)
        return Readings(service_id=service_id, metric=metric, readings=found.readings[:hours])

    @tool(per_minute=30)
    def search_logs(
        self,
        service_id: ServiceId,
        text: Annotated[str, "Words that the message contains, in any case."] = "",
        level: Level | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[LogEntry]:
        """Search the messages that a running service has logged lately, newest first."""
        found = search(self[log_entries].of(service_id), text, lambda each: each.message)
        return page((each for each in found if level in (None, each.level)), cursor, limit)

    @tool
    def list_alerts(
        self,
        service_id: ServiceId,
        status: AlertStatus | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Alert]:
        """List a service's alerts, newest first, each with its status and its age in minutes."""
        found = (each for each in self[alerts].of(service_id) if status in (None, each.status))
        return page(sorted(found, key=lambda each: each.age_minutes), cursor, limit)

    @tool
    def get_alert(self, alert_id: AlertId) -> Alert:
        """Get an alert's metric, threshold, peak, age and status, and who is handling it."""
        return self[alerts].get(alert_id)

    @tool(writes=True, read_back="monitoring_get_alert")
    def acknowledge_alert(self, alert_id: AlertId, assignee_id: EmployeeId) -> Alert:
        """Acknowledge a firing alert, and assign it to the employee who will handle it."""
        status = ALERT.after("acknowledge", self[alerts].get(alert_id).status)
        self._check_can_respond(assignee_id)
        return self[alerts].update(alert_id, status=status, assignee_id=assignee_id)

    @tool(writes=True, read_back="monitoring_get_alert")
    def resolve_alert(self, alert_id: AlertId) -> Alert:
        """Mark an acknowledged alert as resolved."""
        status = ALERT.after("resolve", self[alerts].get(alert_id).status)
        return self[alerts].update(alert_id, status=status)

    @tool(policy=True)
    def get_alert_policy(self, service_id: ServiceId) -> AlertPolicy:
        """Get a service's escalation policy: the age at which a firing alert passes from the
        primary on call to the secondary, and how long a silence may last.
        """
        return self[alert_policies].of(service_id)[0]

    @tool
    def get_on_call(self, service_id: ServiceId) -> Rota:
        """Get the employees who are on call for a service now: the primary and the secondary."""
        return self[rotas].of(service_id)[0]

    @tool(writes=True, read_back="monitoring_get_on_call")
    def hand_over_on_call(
        self, service_id: ServiceId, role: Literal["primary", "secondary"], employee_id: EmployeeId
    ) -> Rota:
        """Put another employee on call for a service. Alerts keep their assignees."""
        rota = self.get_on_call(service_id)
        self._check_can_respond(employee_id)
        if employee_id == (rota.secondary_id if role == "primary" else rota.primary_id):
            raise ToolError(409, "One person cannot be both the primary and the secondary.")
        return self[rotas].update(rota.rota_id, **{f"{role}_id": employee_id})

    @tool
    def list_incidents(
        self, service_id: ServiceId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Incident]:
        """List the incidents and outages that a service has had, newest first."""
        own = sorted(self[incidents].of(service_id), key=lambda each: each.opened_on, reverse=True)
        return page(own, cursor, limit)

    @tool
    def get_incident(self, incident_id: IncidentId) -> Incident:
        """Get an incident's service, title, severity, status and commander."""
        return self[incidents].get(incident_id)

    @tool(writes=True, read_back="monitoring_list_incidents")
    def declare_incident(
        self,
        service_id: ServiceId,
        title: ShortText,
        severity: Severity,
        idempotency_key: IdempotencyKey = None,
    ) -> Incident:
        """Declare an incident on a service. The primary on call becomes its commander."""
        return self[incidents].create(
            lambda incident_id: Incident(
                incident_id=incident_id,
                service_id=service_id,
                title=title,
                severity=severity,
                status="investigating",
                commander_id=self.get_on_call(service_id).primary_id,
                opened_on=self.today,
            ),
            service_id,
            severity,
        )

    @tool(writes=True, read_back="monitoring_get_incident")
    def mitigate_incident(self, incident_id: IncidentId) -> Incident:
        """Record that an incident under investigation no longer affects customers."""
        status = INCIDENT.after("mitigate", self[incidents].get(incident_id).status)
        return self[incidents].update(incident_id, status=status)

    @tool(writes=True, read_back="monitoring_get_incident")
    def close_incident(self, incident_id: IncidentId) -> Incident:
        """Close a mitigated incident. No alert on its service may still be firing."""
        incident = self[incidents].get(incident_id)
        status = INCIDENT.after("close", incident.status)
        for alert in self[alerts].of(incident.service_id):
            if alert.status == "firing":
                raise ToolError(409, f"{alert.alert_id} is still firing: acknowledge it first.")
        return self[incidents].update(incident_id, status=status)

    @tool
    def list_silences(
        self, service_id: ServiceId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Silence]:
        """List the metrics of a service whose alerts are muted, with why and until when."""
        return page(self[silences].of(service_id), cursor, limit)

    @tool(writes=True, read_back="monitoring_list_silences", risky=True)
    def silence_alerts(
        self,
        service_id: ServiceId,
        metric: Metric,
        days: Annotated[int, Field(ge=1, le=90), "How many days it lasts, today included."],
        reason: ShortText,
    ) -> Silence:
        """Mute the alerts on one metric of a service, so that they page nobody for some days."""
        if days > self.get_alert_policy(service_id).longest_silence_days:
            raise ToolError(
                403, "The service's escalation policy does not allow so long a silence."
            )
        for earlier in self[silences].of(service_id):
            if earlier.metric == metric:
                raise ToolError(409, f"{earlier.silence_id} already mutes that metric.")
        return self[silences].create(
            lambda silence_id: Silence(
                silence_id=silence_id,
                service_id=service_id,
                metric=metric,
                reason=reason,
                last_day=self.today + timedelta(days=days - 1),
            ),
            service_id,
            metric,
        )

    @tool
    def get_silence(self, silence_id: SilenceId) -> Silence:
        """Get a silence's service, metric, reason and last day."""
        return self[silences].get(silence_id)

    @tool(writes=True, read_back="monitoring_get_silence")
    def lift_silence(self, silence_id: SilenceId) -> Silence:
        """End a silence early, so that its metric pages people again."""
        return self[silences].delete(silence_id)

    @tool(diagnostic=True)
    def list_unhealthy_servers(self, cursor: Cursor = None, limit: Limit = 20) -> Page[HealthCheck]:
        """List the tool servers that are degraded, in maintenance or down right now."""
        return page(map(self.check_server, self.world.health.unhealthy()), cursor, limit)

    @tool(diagnostic=True, poll_s=5)
    def check_server(self, server: ServerName) -> HealthCheck:
        """Run a health check on one tool server: is it taking reads and writes right now?"""
        health = self.world.health
        return HealthCheck(
            server=server,
            state=health.state(server),
            takes_reads=health.refusal(server, writes=False) is None,
            takes_writes=health.refusal(server, writes=True) is None,
        )

    @tool(diagnostic=True)
    def diagnose_server(self, server: ServerName) -> Diagnosis:
        """Explain why a tool server is failing and what to do. If its recovery is scheduled, say
        when, in seconds from the start of the task.
        """
        state, cause = self.world.health.state(server), self.world.health.cause(server)
        return Diagnosis(
            server=server,
            state=state,
            cause=cause.fault if cause else None,
            expected_back_at_s=cause.until_s if cause and math.isfinite(cause.until_s) else None,
            advice=ADVICE[state],
        )

    def _check_can_respond(self, employee_id: str) -> None:
        if self[employees].get(employee_id).team not in ON_CALL_TEAMS:
            raise ToolError(422, f"Choose someone in {' or '.join(ON_CALL_TEAMS)}.")
