"""Reports and videos."""
