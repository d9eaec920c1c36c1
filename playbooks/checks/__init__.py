"""Read-only checks that test a suspicion, and verify a fix."""
