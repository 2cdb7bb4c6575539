"""The cores and ranks on which plans run."""
