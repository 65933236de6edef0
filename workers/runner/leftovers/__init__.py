"""What one point leaves for the next: restoring what can be restored, and naming the rest."""
