"""These are the bundled BPMN diagrams, each with a module that draws its cases."""
