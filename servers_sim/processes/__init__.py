"""These modules draw the cases of the bundled processes, whose diagrams are in `scenarios`."""
