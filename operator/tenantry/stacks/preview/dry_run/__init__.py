"""What an instance's next pass would change, found out without a write."""
