description: A BPMN process on the catalogue's tools, which takes three alerts from triage to postmortem.
tasks:
  - process: servers_sim.processes:incident-response.bpmn
    cases: 3
    data: servers_sim.processes.incident_response:draw_cases
    bind:
      Read the alert:
        tool: monitoring_get_alert
        arguments: {alert_id: =alert_id}
        result: alert
      Find who is on call:
        tool: monitoring_get_on_call
        arguments: {service_id: =alert.service_id}
        result: rota
      Read the escalation policy:
        tool: monitoring_get_alert_policy
        arguments: {service_id: =alert.service_id}
        result: policy
      Assign to the primary:
        tool: monitoring_acknowledge_alert
        arguments: {alert_id: =alert_id, assignee_id: =rota.primary_id}
      Assign to the secondary:
        tool: monitoring_acknowledge_alert
        arguments: {alert_id: =alert_id, assignee_id: =rota.secondary_id}
      Declare an incident:
        tool: monitoring_declare_incident
        arguments: {service_id: =alert.service_id, severity: major}
        free: {title: An alert is firing in production}
        result: incident
      List the deployments:
        tool: cloud_list_deployments
        arguments: {service_id: =alert.service_id}
        result: deployments
      Roll back production:
        tool: cloud_roll_back
        arguments: {deployment_id: "=deployments.items[1].deployment_id"}
      File a hotfix issue:
        tool: tracker_create_issue
        arguments: {project_id: =project_id}
        free: {title: Hotfix needed, description: There is no release to roll back to.}
        result: hotfix
      Chase the hotfix:
        tool: tracker_add_comment
        arguments: {issue_id: =hotfix.issue_id, author_id: =incident.commander_id}
        free: {text: "An hour has passed. When will this be released?"}
      Mark it mitigated:
        tool: monitoring_mitigate_incident
        arguments: {incident_id: =incident.incident_id}
      Resolve the alert:
        tool: monitoring_resolve_alert
        arguments: {alert_id: =alert_id}
      Close the incident:
        tool: monitoring_close_incident
        arguments: {incident_id: =incident.incident_id}
      File a postmortem:
        tool: tracker_create_issue
        arguments: {project_id: =project_id}
        free: {title: Postmortem, description: Write up the cause and what will prevent it.}
