"""Turn every call form into cheap columns, costly columns and a bought mask."""
