"""What `audit` and `tune` do: find wrong labels, and search for better settings."""
