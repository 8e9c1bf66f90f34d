"""Generated tasks: walks over the type graph that a catalogue's phrasebook puts into words."""
