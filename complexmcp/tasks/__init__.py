"""Tasks, the recipes that make them, and the catalogue that holds those."""
