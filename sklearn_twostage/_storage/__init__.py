"""What a pickle holds: the codec, and a migration for each older format."""
