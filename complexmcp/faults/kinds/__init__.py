"""The kinds of fault. To add one, add a module with a subclass of `Fault`."""
