"""What opens above the dashboard: questions, pickers and pages."""
