"""The proxy: a stand-in for one real server, with faults."""
