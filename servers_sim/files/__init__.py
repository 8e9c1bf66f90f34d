"""The application host's filesystem. It is all records: no tool touches a real file."""
