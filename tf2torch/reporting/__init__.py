"""The summary, the JSON report and the HTML report."""
