"""This package reads, runs, judges, generates and draws BPMN 2.0 processes."""
