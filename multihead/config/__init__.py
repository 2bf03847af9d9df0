"""Settings, and the YAML that holds them."""
