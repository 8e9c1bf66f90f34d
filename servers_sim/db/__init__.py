"""The reporting database: SQL over a snapshot of the ERP and the staff list."""
