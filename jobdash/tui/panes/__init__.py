"""What shares the screen with the table."""
