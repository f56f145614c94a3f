"""From flags, inventory files and configuration to hosts and typed settings."""
