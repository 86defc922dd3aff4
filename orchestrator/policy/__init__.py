"""What to run next and whom to blame, as pure functions of the evidence."""
