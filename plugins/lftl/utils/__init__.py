"""Small tools that every layer shares."""
