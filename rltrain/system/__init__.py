"""Everything that differs between Linux, macOS and Windows, or inside a container."""
