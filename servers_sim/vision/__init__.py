"""This package has scans and charts, and tasks whose deciding facts are only in their pixels."""
