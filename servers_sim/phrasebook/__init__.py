"""The words for generated tasks: one `Phrasebook` to a module, for a group of servers."""
